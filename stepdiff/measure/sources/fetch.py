"""Fetches one version of a tree into the cache, with a note of where it came from."""

import contextlib
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stepdiff.case import versions
from stepdiff.case.model import Case, Setting
from stepdiff.measure.progress import say
from stepdiff.measure.sources.cache import CONTENTS_FILE, build_once
from stepdiff.measure.sources.dataset_library import SOURCE, compile_helpers, lacks_helpers
from stepdiff.measure.sources.git_and_uv import (
    ToolError,
    already_applied,
    apply_diff,
    git,
    install_without_dependencies,
    resolve,
)
from stepdiff.measure.sources.repository import Repository
from stepdiff.megatron_facts.layout import DATASET_HELPERS, MEGATRON
from stepdiff.records.digest import digest, digest_files
from stepdiff.records.errors import InputError
from stepdiff.records.run import Source
from stepdiff.records.secrets import without_credentials
from stepdiff.records.stored import written_whole
from stepdiff.records.tree import Tree

SOURCE_FILE = "source.json"
_RESOLVED_FILE = "resolved.json"
_TRAINING = "megatron/training"


class Unavailable(InputError):
    """A version or a pin that cannot be had here and now."""

    def __init__(self, message: str, version: str | None = None) -> None:
        super().__init__(message)
        self.version = version


class Fetched(Struct, frozen=True):
    folder: Path
    source: Source


class Sources:
    """The cache of fetched code. Each of its folders is a layer that overlays are built from."""

    def __init__(self, cache: Path, offline: bool = False) -> None:
        self.cache = cache
        self.offline = offline
        self._commits: dict[tuple[str, str], str] = {}  # a branch is asked about once
        self._uncompilable: set[str] = set()
        self._only_wheels: set[str] = set()  # releases whose tag cannot be had

    def fetch(self, tree: Tree, version: str, scripts_from: str | None = None) -> Fetched:
        """Fetch one version of a tree, unless it is cached.

        With `scripts_from`, a release gets its entry scripts too: from its tag, or else that ref.
        """
        name = versions.public_name(version, tree)
        try:
            if versions.is_checkout(version):
                folder = self._checkout(tree, Path(version))
            elif versions.is_release(version):
                folder = self._release(tree, version, scripts_from)
            else:
                folder = self._ref(tree, version)
        except InputError as error:
            message = f"cannot get {tree.distribution} {name}: {error}"
            raise Unavailable(message, version) from error
        source = msgspec.json.decode((folder / SOURCE_FILE).read_bytes(), type=Source)
        return Fetched(folder, replace(source, requested=name))

    def pinned(self, requirements: tuple[str, ...]) -> Path:
        def install(folder: Path) -> Source:
            install_without_dependencies(requirements, folder)
            return Source()

        name = " ".join(requirements)
        try:
            return self._cached(name, [without_credentials(requirements), _python()], install)
        except InputError as error:
            raise Unavailable(f"cannot get {name}: {error}") from error

    def resolved(
        self, requirements: Sequence[str], preferred: Mapping[str, str], without: Sequence[str]
    ) -> dict[str, str]:
        """Resolve requirements to versions. The answer is cached, so that it never moves."""

        def write(folder: Path) -> Source:
            versions = resolve(requirements, preferred, without)
            (folder / _RESOLVED_FILE).write_bytes(msgspec.json.encode(versions))
            return Source()

        name = "the list of what Bridge needs in this Python"
        try:
            folder = self._cached(name, [requirements, preferred, without, _python()], write)
        except InputError as error:
            raise Unavailable(f"cannot get what Bridge needs: {error}") from error
        return msgspec.json.decode((folder / _RESOLVED_FILE).read_bytes(), type=dict[str, str])

    def helpers_for(self, megatron: Path) -> list[Path]:
        """Return a layer with the compiled dataset helpers, if they are missing and can be built.

        Many commits share one layer. A script that reads no dataset of Megatron's needs none.
        """
        if not lacks_helpers(megatron):
            return []
        key = digest(digest_files(megatron, [megatron / SOURCE]), _python())

        def build(folder: Path) -> None:
            say("compiling Megatron's dataset helpers")
            compile_helpers(megatron, folder)

        if key not in self._uncompilable:
            try:
                return [build_once(self.cache / "sources" / key, build)]
            except InputError as error:
                say(str(error))
                self._uncompilable.add(key)
        return []

    def rest_of_release(self, megatron: Fetched) -> list[Path]:
        """Return a layer with the release's training loop, from its tag, if its wheel has none.

        A script that needs only the core runs without. The probe fails any other that then takes
        the training loop of another Megatron.
        """
        release = megatron.source.release
        if not release or (megatron.folder / _TRAINING).is_dir() or megatron.source.commit:
            return []

        def extract(folder: Path) -> Source:
            repository, tag = Repository(MEGATRON, self.cache), MEGATRON.tag_of(release)
            if not repository.has_tag(tag):
                raise InputError(f"{repository.public_url} has no tag {tag}")
            with tempfile.TemporaryDirectory(dir=folder) as whole:
                repository.extract(self._commit_of(repository, tag), Path(whole))
                (folder / "megatron").mkdir()
                # Before `training` was a package, megatron/__init__.py imported the whole loop.
                for part in (
                    Path(whole).glob("megatron/*") if Path(whole, _TRAINING).is_dir() else ()
                ):
                    if part.is_dir() and not (megatron.folder / "megatron" / part.name).exists():
                        part.rename(folder / "megatron" / part.name)
            return Source(release=release)

        if release not in self._only_wheels:
            name = f"megatron.training {release}"
            try:
                return [self._cached(name, [MEGATRON.distribution, release, _TRAINING], extract)]
            except InputError as error:
                say(f"the wheel of Megatron {release} lacks megatron.training: {error}")
                self._only_wheels.add(release)
        return []

    def _release(self, tree: Tree, release: str, scripts_from: str | None) -> Path:
        def unpack_wheel(folder: Path) -> Source:
            install_without_dependencies([f"{tree.distribution}=={release}"], folder)
            return Source(release=release)

        def add_scripts(folder: Path) -> Source:
            repository, tag = Repository(tree, self.cache), tree.tag_of(release)
            source = Source(release=release, url=repository.public_url)
            if not repository.has_tag(tag):
                commit = self._commit_of(repository, scripts_from or "HEAD")
                link_tree(self._release(tree, release, None), folder)
                repository.extract(commit, folder, package=False)
                return replace(source, entry_scripts_from=commit)
            commit = self._commit_of(repository, tag)
            repository.extract(commit, folder)
            _make_importable(tree, folder)
            with contextlib.suppress(ToolError):  # without a wheel, they are compiled
                wheel = self._release(tree, release, None)
                for library in (wheel / DATASET_HELPERS).glob("*.so"):
                    shutil.copy(library, folder / DATASET_HELPERS)
            return replace(source, commit=commit)

        key = [tree.distribution, release, scripts_from, _python()]
        name = f"{tree.distribution} {release}"
        if scripts_from:
            return self._cached(f"the scripts of {name}", key, add_scripts)
        return self._cached(name, key, unpack_wheel)

    def _ref(self, tree: Tree, version: str) -> Path:
        url, refs = versions.split_url(version)
        repository = Repository(tree, self.cache, url)
        commit, *merged = (self._commit_of(repository, ref) for ref in refs.split("+"))

        def extract(folder: Path) -> Source:
            repository.extract(commit, folder)
            for head in merged:
                diff = repository.changes_of(head, since=commit)
                if diff and not (apply_diff(diff, folder) or already_applied(diff, folder)):
                    raise InputError(f"{head[:10]} conflicts with {commit[:10]}")
            _make_importable(tree, folder)
            return Source(url=repository.public_url, commit=commit, merged=tuple(merged))

        key = [repository.identity, tree.package, commit, merged]
        return self._cached(f"{tree.distribution} at {commit[:10]}", key, extract)

    def _checkout(self, tree: Tree, checkout: Path) -> Path:
        edits = versions.checkout_digest(tree, checkout)

        def copy(folder: Path) -> Source:
            for file in versions.checkout_files(tree, checkout):
                target = folder / file.relative_to(checkout)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file, target)
            _make_importable(tree, folder)
            try:
                commit = git(checkout, "rev-parse", "HEAD").decode().strip()
            except ToolError:  # an unpacked archive has none
                commit = ""
            return Source(commit=commit, edits=edits)

        return self._cached("the local checkout", [edits], copy, needs_network=False)

    def _commit_of(self, repository: Repository, ref: str) -> str:
        """Return where the ref points now. Offline, return where it last did."""
        key = repository.identity, ref
        if key not in self._commits:
            self._commits[key] = self._look_up(repository, ref, self.cache / "refs" / digest(key))
        return self._commits[key]

    def _look_up(self, repository: Repository, ref: str, note: Path) -> str:
        last = note.read_text(errors="replace") if note.is_file() else ""
        last = last if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", last) else ""
        if self.offline:
            if not last:
                raise InputError(f"{ref} is not in the cache; run `stepdiff prepare` while online")
            if not repository.is_fixed(ref, last):
                say(f"offline, so {ref} is taken to be where it last was, at {last[:10]}")
            return last
        try:
            commit = repository.commit_of(ref)
        except ToolError as error:
            if last and repository.is_fixed(ref, last):
                return last
            remedy = f" Give --offline to use {last[:10]}, where it last was." if last else ""
            raise ToolError(
                f"{repository.public_url} cannot be asked where {ref} is ({error}).{remedy}"
            ) from error
        if commit != last:
            with written_whole(note) as unfinished:
                unfinished.write_text(commit)
        return commit

    def _cached(
        self, name: str, key: object, fill: Callable[[Path], Source], needs_network: bool = True
    ) -> Path:
        def build(folder: Path) -> None:
            if self.offline and needs_network:
                raise InputError(f"{name} is not in the cache; run `stepdiff prepare` while online")
            say(f"fetching {name}")
            source = fill(folder)
            (folder / SOURCE_FILE).write_bytes(msgspec.json.encode(source))

        return build_once(self.cache / "sources" / digest(key), build)


def scripts_ref(case: Case, setting: Setting, tree: Tree) -> str | None:
    """Return `scripts_from` for `Sources.fetch`: None unless the script is one of the tree's."""
    return case.entry_scripts if setting.script_tree == tree else None


def _make_importable(tree: Tree, folder: Path) -> None:
    """Move the package from where its repository keeps it to where a wheel has it."""
    if tree.source_root:
        os.renames(folder / tree.package_in_repository, folder / tree.package)


def link_tree(source: Path, target: Path) -> None:
    """Copy by hard links, which is safe because `git apply` replaces the files that it changes."""

    def link(old: str, new: str) -> None:
        Path(new).unlink(missing_ok=True)
        try:
            Path(new).hardlink_to(old)
        except OSError:
            shutil.copy2(old, new)

    skipped = shutil.ignore_patterns(SOURCE_FILE, CONTENTS_FILE, ".lock")
    shutil.copytree(source, target, ignore=skipped, copy_function=link, dirs_exist_ok=True)


def _python() -> str:
    return sys.implementation.cache_tag
