"""The releases or commits that lie between two versions of Megatron."""

from pathlib import Path

from msgspec import Struct

from stepdiff.case.versions import is_checkout, is_release, public_name, split_url
from stepdiff.measure.sources.git_and_uv import ToolError, git, newest_release
from stepdiff.measure.sources.repository import Commit, Repository, UnknownRef, is_fixed
from stepdiff.megatron_facts.layout import MEGATRON, PACKAGE_FOLDERS, RELEASE_TAG
from stepdiff.records.bisection import Version
from stepdiff.records.errors import InputError


class Revision(Struct, frozen=True):
    megatron: str  # as an arm takes it, so it may hold a path or credentials
    version: Version
    parents: tuple[str, ...] = ()


class Line(Struct, frozen=True):
    """From the good end to the bad one: back in time as far as `oldest`, then forwards."""

    points: list[Revision]
    oldest: int


def release_line(good: str, bad: str) -> Line:
    good, bad = _published(good), _published(bad)
    if releases := _releases(good, bad):
        return Line(releases, 0)
    releases = _releases(bad, good)
    return Line(releases[::-1], len(releases) - 1)


def _published(release: str) -> str:
    try:
        return newest_release(f"{MEGATRON.distribution}=={release}")
    except ToolError as error:
        raise InputError(f"cannot get {MEGATRON.distribution} {release}: {error}") from error


def _releases(oldest: str, newest: str) -> list[Revision]:
    """Empty if `oldest` is the newer one. uv has no list, but names the newest below a bound."""
    try:
        newest_release(f"{MEGATRON.distribution}>={oldest},<={newest}")
    except ToolError as error:
        if "No solution found" in str(error) or "unsatisfiable" in str(error):
            return []
        raise
    names = [newest]
    while names[-1] != oldest:
        names.append(newest_release(f"{MEGATRON.distribution}>={oldest},<{names[-1]}"))
    page = f"https://pypi.org/project/{MEGATRON.distribution}"
    return [Revision(name, Version(name, url=f"{page}/{name}/")) for name in reversed(names)]


class History:
    """The commits of one repository: the one that an end names, or else upstream's."""

    def __init__(self, good: str, bad: str, cache: Path) -> None:
        self._ends = good, bad
        self._cache = cache
        self._url = _located(bad)[0] or _located(good)[0]
        self._repository = Repository(self._url or MEGATRON.url, cache)

    def line(self) -> Line:
        good, bad = map(self._commit_of, self._ends)
        base = self._repository.merge_base(good, bad)
        back = [*self._descent(base, good), *_uncommitted(self._ends[0])]
        forth = [*self._descent(base, bad), *_uncommitted(self._ends[1])]
        return Line([*reversed(back), *forth[1:]], len(back) - 1)

    def branch_merged(self, merge: Revision, beside: Revision) -> list[Revision]:
        """What a merge brought to its parent `beside`, from where that branched off."""
        others = [parent for parent in merge.parents if parent != beside.version.commit]
        if len(merge.parents) != 2 or len(others) != 1:
            return []
        try:
            base = self._repository.merge_base(beside.version.commit, others[0])
        except InputError:  # another project's history was merged in
            return []
        return self._descent(base, others[0])

    def _commit_of(self, version: str) -> str:
        url, ref = _located(version)
        if url == self._url:
            return self._repository.commit_of(ref)
        try:  # a fork has upstream's commits, but seldom its tags or its latest main
            commit = Repository(url or MEGATRON.url, self._cache).commit_of(ref)
        except (UnknownRef, ToolError) as error:
            # The fork's branch of that name is not upstream's.
            if url or (isinstance(error, ToolError) and not is_fixed(ref)):
                raise
            commit = ref
        return self._repository.commit_of(commit)

    def _descent(self, ancestor: str, tip: str) -> list[Revision]:
        return list(map(self._point, self._repository.line_of_descent(ancestor, tip)))

    def _point(self, commit: Commit) -> Revision:
        home = self._repository.public_url.removesuffix(".git")
        page = f"{home}/commit/{commit.hash}" if home.startswith("https://github.com/") else ""
        return Revision(
            f"{self._url}@{commit.hash}" if self._url else commit.hash,
            Version(commit.hash[:10], commit.hash, commit.subject, commit.date, page),
            commit.parents,
        )


def _located(version: str) -> tuple[str, str]:
    """The repository, or "" for upstream's, and the ref."""
    if is_checkout(version):
        return version, "HEAD"
    return ("", RELEASE_TAG.format(version)) if is_release(version) else split_url(version)


def _uncommitted(version: str) -> list[Revision]:
    """A checkout's edits are one more step after its last commit."""
    status = ["--no-optional-locks", "status", "--porcelain", "--", *PACKAGE_FOLDERS, ":(glob)*.py"]
    if not (is_checkout(version) and git(Path(version), *status)):
        return []
    return [Revision(version, Version(public_name(version), subject="uncommitted edits"))]
