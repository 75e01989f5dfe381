"""A git repository that versions are read from. One on this machine is never written to."""

import io
import os
import re
import tarfile
from pathlib import Path
from typing import NamedTuple

from stepdiff.measure.folders import build_once, locked
from stepdiff.measure.sources.git_and_uv import ToolError, git
from stepdiff.megatron_facts.layout import BRIDGE, MEGATRON, PACKAGE_FOLDERS
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.secrets import redact_text

MIRROR_VARIABLES = {MEGATRON.url: "STEPDIFF_MEGATRON_MIRROR", BRIDGE.url: "STEPDIFF_BRIDGE_MIRROR"}
_LISTED = re.compile(r"commit (\w+)\n([^\0]*)\0([^\0]*)\0([^\0]*)\0")


class Commit(NamedTuple):
    hash: str
    parents: tuple[str, ...]
    date: str
    subject: str


class UnknownRef(InputError):
    """The repository answered, and has no such ref."""


class Repository:
    def __init__(self, url: str, cache: Path) -> None:
        self.location = os.environ.get(MIRROR_VARIABLES.get(url, "")) or url
        self.public_url = Path(url).name if url.startswith(("/", "file:")) else redact_text(url)
        self._clone = cache / "git" / digest(self.location)

    @property
    def is_local(self) -> bool:
        return self.location.startswith(("/", ".", "file://"))

    @property
    def folder(self) -> Path:
        if self.is_local:
            return Path(self.location.removeprefix("file://"))
        return build_once(self._clone, _init_bare)

    def commit_of(self, ref: str) -> str:
        if ref.startswith("-"):
            raise UnknownRef(f"{ref} is not a git ref")
        if not self.is_local:
            with locked(self.folder / "fetch.lock"):
                try:
                    git(self.folder, "fetch", "--quiet", "--depth=1", "--", self.location, ref)
                    return self._parse("FETCH_HEAD")
                except ToolError:  # a server hands out no commit by the start of its hash
                    self._fetch_everything()
        return self._parse(ref)

    def has_tag(self, tag: str) -> bool:
        return bool(git(Path(), "ls-remote", "--tags", "--", self.location, tag))

    def fetch_history(self, *commits: str) -> None:
        """Make the ancestors of these commits readable, for merge bases and bisection."""
        if not self.is_local:
            with locked(self.folder / "fetch.lock"):
                self._fetch_everything(*commits)

    def extract(self, commit: str, target: Path, package: bool = True) -> None:
        """Write out the package and the Python files at the top, which are the entry scripts."""
        names = git(self.folder, "ls-tree", "--name-only", "-z", commit, "src/", ".")
        wanted = [
            name
            for name in names.decode().split("\0")
            if (package and name in PACKAGE_FOLDERS) or (name.endswith(".py") and "/" not in name)
        ]
        if not wanted:
            raise InputError(f"{self.public_url}: {commit[:10]} has no megatron/ folder")
        with tarfile.open(fileobj=io.BytesIO(git(self.folder, "archive", commit, *wanted))) as tar:
            tar.extractall(target, filter="data")

    def changes_of(self, head: str, since: str) -> bytes:
        """What a pull request changes in the package, from where it branched off."""
        self.fetch_history(head, since)
        return git(self.folder, "diff", "--binary", f"{since}...{head}", "--", *PACKAGE_FOLDERS)

    def merge_base(self, one: str, other: str) -> str:
        self.fetch_history(one, other)
        try:
            return git(self.folder, "merge-base", one, other).decode().strip()
        except ToolError as error:
            raise InputError(
                f"{self.public_url}: {one[:10]} and {other[:10]} share no history."
                " If the clone is shallow, run `git fetch --unshallow` in it."
            ) from error

    def line_of_descent(self, ancestor: str, tip: str) -> list[Commit]:
        """From `ancestor` to `tip`, each a parent of the next, and its first parent if possible."""
        between = self._log("--ancestry-path", f"{ancestor}..{tip}")
        known = {commit.hash: commit for commit in (*between, *self._log("-1", ancestor))}
        line = [known[tip]]
        while line[-1].hash != ancestor:
            line.append(next(known[parent] for parent in line[-1].parents if parent in known))
        return line[::-1]

    def _log(self, *args: str) -> list[Commit]:
        listing = git(self.folder, "rev-list", "--format=%P%x00%cs%x00%s%x00", *args, "--")
        return [
            Commit(name, tuple(parents.split()), date, subject)
            for name, parents, date, subject in _LISTED.findall(listing.decode(errors="replace"))
        ]

    def _fetch_everything(self, *commits: str) -> None:
        deepen = ["--unshallow"] if (self.folder / "shallow").exists() else []
        refs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *commits]
        git(self.folder, "fetch", "--quiet", *deepen, "--", self.location, *refs)

    def _parse(self, ref: str) -> str:
        git(self.folder, "rev-parse", "--git-dir")  # a missing repository is no missing ref
        try:
            return git(self.folder, "rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip()
        except ToolError as error:
            raise UnknownRef(f"{self.public_url} has no commit, branch or tag {ref}") from error


def _init_bare(folder: Path) -> None:
    git(folder, "init", "--quiet", "--bare")
