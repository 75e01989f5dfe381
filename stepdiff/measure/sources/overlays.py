"""An arm's overlay: the one folder, put first on the path, that holds its trees and pins."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from stepdiff.case.model import Arm, Case, Setting
from stepdiff.case.recipe import arm_versions, patch_diff, patch_sha256
from stepdiff.measure.sources.bridge import bridge_to_supply, needs_of
from stepdiff.measure.sources.cache import build_once
from stepdiff.measure.sources.dataset_library import mark_as_compiled
from stepdiff.measure.sources.fetch import Fetched, Sources, link_tree, scripts_ref
from stepdiff.measure.sources.git_and_uv import already_applied, apply_diff
from stepdiff.megatron_facts.layout import BRIDGE, MEGATRON
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.run import Patch, PatchState, Source, Status
from stepdiff.records.tree import Tree, TreeFile

_STATES_FILE = "patches.json"
_EDITS_FILE = "edits.json"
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
        elif holders:  # Bridge's package lies inside Megatron's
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
    if (script_tree and script_tree not in versions) or (arm.patches and not versions):
        key = (script_tree or MEGATRON).name
        raise InputError(f"{case.folder}: arm {arm.name} needs a `{key}` version in case.toml")
    fetched = {
        tree: sources.fetch(tree, version, scripts_ref(case, setting, tree))
        for tree, version in versions.items()
    }
    if BRIDGE not in fetched and (supplied := bridge_to_supply(case, setting, sources)):
        fetched[BRIDGE] = supplied
    # Two trees may have entry scripts of one name, so the tree whose script is run goes on top.
    trees = sorted(fetched, key=lambda tree: (tree == (script_tree or MEGATRON), tree.name))
    layers = [layer for tree in trees for layer in _layers_of(tree, fetched[tree], sources)]
    layers += [Layer(sources.pinned(arm.pins))] if arm.pins else []
    hashes = [patch_sha256(patch) for patch in arm.patches]

    def build(folder: Path) -> None:
        for layer in layers:
            link_tree(layer.folder, folder)
        mark_as_compiled(folder)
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
    """Return the tree's own layer, with those that a preset cannot run without."""
    own = [fetched.folder]
    if tree == MEGATRON:
        own += [*sources.helpers_for(fetched.folder), *sources.rest_of_release(fetched)]
    needs = needs_of(fetched, sources) if tree == BRIDGE else []
    return [*map(Layer, needs), *(Layer(folder, tree) for folder in own)]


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


def _apply(patch: Path, folder: Path, trees: Iterable[Tree]) -> PatchState:
    diff = _in_overlay_paths(patch_diff(patch), trees)
    if not diff.strip():
        raise InputError(f"{patch}: holds no unified diff")
    # Asked first, because a hunk that only adds lines would often apply a second time.
    if already_applied(diff, folder):
        return "already merged"
    return "applied" if apply_diff(diff, folder) else "does not apply"
