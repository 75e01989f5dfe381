"""An arm's overlay: the one folder, put first on the path, that holds its trees and pins."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from stepdiff.case.model import Arm, Case, Setting
from stepdiff.case.recipe import arm_versions, patch_diff, patch_sha256
from stepdiff.measure.sources import presets
from stepdiff.measure.sources.cache import build_once
from stepdiff.measure.sources.fetch import Fetched, Sources, link_tree, scripts_ref
from stepdiff.measure.sources.git_and_uv import already_applied, apply_diff, paths_in
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.run import Patch, PatchState, Source, Status
from stepdiff.records.tree import Tree, TreeFile

_STATES_FILE = "patches.json"
_EDITS_FILE = "edits.json"
_NO_PACKAGES = ("tests", "docs", "examples")  # though a careless wheel may install them
_HEADER = re.compile(rb"^(diff --git|---|\+\+\+|(rename|copy) (from|to)) .*", re.MULTILINE)

Files = Mapping[str, bytes | None]  # by their path in an overlay; None for one to remove


class Layer(Struct, frozen=True):
    """A folder of the cache whose files go into an overlay, over those of the layers before it."""

    folder: Path
    tree: Tree | None = None  # None for packages that belong to no tree, such as pins


class Overlay(Struct, frozen=True):
    folder: Path
    sources: dict[Tree, Source]
    patches: list[Patch]
    layers: list[Layer]

    def requested(self, tree: Tree) -> str:
        """Return the version of the tree that was asked for, or "" if none was."""
        return self.sources.get(tree, Source()).requested

    def locate(self, path: str) -> TreeFile | None:
        """Return the tree of a file in the overlay, and the file's path in that repository.

        The file need not exist, as the other side may have it. None means that it is no tree's.
        """
        laid = [layer.tree for layer in self.layers if (layer.folder / path).is_file()]
        holders = [tree for tree in self.sources if tree.package_holds(path)]
        if laid:
            tree = laid[-1]
        elif holders:  # one tree's package may lie inside another's
            tree = max(holders, key=lambda tree: len(tree.package))
        else:  # only an entry script lies outside the packages, and the last tree's are on top
            tree = None if "/" in path else next(reversed(self.sources), None)
        return TreeFile(tree, tree.repository_path(path)) if tree else None

    @property
    def nothing_to_test(self) -> Status | None:
        """The status of an arm that is not worth launching, as no patch of it changed anything."""
        states = {patch.state for patch in self.patches}
        if not states or "applied" in states:
            return None
        return (
            Status.PATCH_DOES_NOT_APPLY
            if "does not apply" in states
            else Status.PATCH_ALREADY_MERGED
        )


def overlay_for(case: Case, setting: Setting, arm: Arm, sources: Sources) -> Overlay:
    versions, script_tree = arm_versions(setting, arm), setting.script_tree
    if script_tree and script_tree not in versions:
        raise InputError(
            f"{case.folder}: arm {arm.name} needs a `{script_tree.name}` version in case.toml"
        )
    if arm.patches and not versions:
        raise InputError(
            f"{case.folder}: arm {arm.name} needs a version in case.toml to be patched"
        )
    fetched = {
        tree: sources.fetch(tree, version, scripts_ref(case, setting, tree))
        for tree, version in versions.items()
    }
    fetched = presets.with_supplied_trees(fetched, case, setting, sources)
    # Two trees may have entry scripts of one name, so the tree whose script is run goes on top.
    trees = sorted(fetched, key=lambda tree: (tree == script_tree, tree.name))
    layers = [layer for tree in trees for layer in _layers_of(tree, fetched[tree], sources)]
    layers += [Layer(sources.pinned(arm.pins))] if arm.pins else []
    hashes = [patch_sha256(patch) for patch in arm.patches]

    def build(folder: Path) -> None:
        for layer in layers:
            link_tree(layer.folder, folder)
        presets.finish_overlay(folder)
        states = [_apply(patch, folder, trees) for patch in arm.patches]
        (folder / _STATES_FILE).write_bytes(msgspec.json.encode(states))

    key = digest([layer.folder.name for layer in layers], hashes)
    folder = build_once(sources.cache / "overlays" / key, build)
    if script_tree and not (folder / setting.script_path).is_file():
        named = f"{script_tree.name.title()} {fetched[script_tree].source.requested}"
        raise InputError(f"{case.folder}: {named} has no script {setting.script}")
    states = msgspec.json.decode((folder / _STATES_FILE).read_bytes(), type=list[PatchState])
    patches = list(map(Patch, [patch.name for patch in arm.patches], hashes, states))
    if arm.edits:
        folder = _edited(folder, arm.edits)
        patches.append(Patch("edits", arm.edits.name))
    return Overlay(folder, {tree: fetched[tree].source for tree in trees}, patches, layers)


def _layers_of(tree: Tree, fetched: Fetched, sources: Sources) -> list[Layer]:
    own = [fetched.folder, *presets.missing_parts_of(tree, fetched, sources)]
    others = presets.dependencies_of(tree, fetched, sources)
    return [*map(Layer, others), *(Layer(folder, tree) for folder in own)]


def store_edits(files: Files, cache: Path) -> Path:
    """Store edited files in the cache, and return their folder, for `Arm.edits`.

    Whole files are stored, because a patch could also apply to similar code elsewhere in a file.
    """

    def write(folder: Path) -> None:
        (folder / _EDITS_FILE).write_bytes(msgspec.json.encode(files))

    return build_once(cache / "edits" / digest(files), write)


def _edited(overlay: Path, edits: Path) -> Path:
    def build(folder: Path) -> None:
        link_tree(overlay, folder)
        listed = (edits / _EDITS_FILE).read_bytes()
        for name, content in msgspec.json.decode(listed, type=dict[str, bytes | None]).items():
            file = folder / name
            file.unlink(missing_ok=True)  # a link, which other overlays share
            # Python would trust these for a file of the same size, written in the same second.
            for compiled in file.parent.glob(f"__pycache__/{file.stem}.*.pyc"):
                compiled.unlink()
            if content is not None:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)

    return build_once(overlay.with_name(digest(overlay.name, edits.name)), build)


def _in_overlay_paths(diff: bytes, trees: Iterable[Tree]) -> bytes:
    """Rewrite a diff's file names from each tree's repository paths to the overlay's."""

    def rewrite(header: re.Match[bytes]) -> bytes:
        line = header[0]
        for tree in trees:
            start = rb'( "?(?:[ab]/)?)' + re.escape(os.fsencode(tree.source_root))
            line = re.sub(start + b"(?=%s/)" % re.escape(os.fsencode(tree.package)), rb"\1", line)
        return line

    return _HEADER.sub(rewrite, diff)


def _can_be_imported(path: str, folder: Path, trees: Iterable[Tree]) -> bool:
    """Return whether a patch's file belongs in the overlay, unlike a repository's tests or docs."""
    top, slash, _ = path.partition("/")
    if not slash:
        return path.endswith(".py")
    is_pinned = (folder / top).is_dir() and top not in _NO_PACKAGES
    return is_pinned or any(tree.package_holds(path) for tree in trees)


def _apply(patch: Path, folder: Path, trees: Sequence[Tree]) -> PatchState:
    diff = _in_overlay_paths(patch_diff(patch), trees)
    if not diff.strip():
        raise InputError(f"{patch}: holds no unified diff")
    paths = paths_in(diff, folder)
    skipped = [path for path in paths if not _can_be_imported(path, folder, trees)]
    if skipped == paths:  # git would call that a success
        return "does not apply"
    # Asked first, because a hunk that only adds lines would often apply a second time.
    if already_applied(diff, folder, skipped):
        return "already merged"
    return "applied" if apply_diff(diff, folder, skipped) else "does not apply"
