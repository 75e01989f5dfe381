"""An arm's overlay: the one folder, put first on the path, that holds all in which it differs."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from stepdiff.case.model import IN_MEGATRON, Arm, Case, Setting
from stepdiff.case.recipe import arm_megatron, patch_diff, patch_sha256
from stepdiff.measure.sources.bridge import bridge_for, needs_of
from stepdiff.measure.sources.cache import build_once
from stepdiff.measure.sources.dataset_library import mark_as_compiled
from stepdiff.measure.sources.fetch import Sources, link_tree, scripts_ref
from stepdiff.measure.sources.git_and_uv import already_applied, apply_diff
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.run import Patch, PatchState, Source, Status

_STATES_FILE = "patches.json"
_EDITS_FILE = "edits.json"

Files = Mapping[str, bytes | None]  # by their path in an overlay; None for one to remove


class Overlay(Struct, frozen=True):
    folder: Path
    megatron: Source
    bridge: Source | None
    patches: list[Patch]

    @property
    def nothing_to_test(self) -> Status | None:
        """Why an arm is not worth launching: none of its patches changed anything."""
        states = {patch.state for patch in self.patches}
        if not states or "applied" in states:
            return None
        return (
            Status.PATCH_DOES_NOT_APPLY
            if "does not apply" in states
            else Status.PATCH_ALREADY_MERGED
        )


def overlay_for(case: Case, setting: Setting, arm: Arm, sources: Sources) -> Overlay:
    version = arm_megatron(setting, arm)
    wants_scripts = setting.script.startswith(IN_MEGATRON)
    if not version and (wants_scripts or arm.patches):
        raise InputError(f"{case.folder}: arm {arm.name} needs a `megatron` version in case.toml")
    megatron = sources.fetch(MEGATRON, version, scripts_ref(case, setting)) if version else None
    bridge = bridge_for(case, setting, sources)
    layers = [*needs_of(bridge, sources), bridge.folder] if bridge else []
    if megatron:
        layers += [megatron.folder, *sources.helpers_for(megatron.folder)]
        layers += sources.rest_of_release(megatron)
    layers += [sources.pinned(arm.pins)] if arm.pins else []
    hashes = [patch_sha256(patch) for patch in arm.patches]

    def build(folder: Path) -> None:
        for layer in layers:
            link_tree(layer, folder)
        mark_as_compiled(folder)
        states = [_apply(patch, folder) for patch in arm.patches]
        (folder / _STATES_FILE).write_bytes(msgspec.json.encode(states))

    key = digest([layer.name for layer in layers], hashes)
    folder = build_once(sources.cache / "overlays" / key, build)
    if wants_scripts and not (folder / setting.script.removeprefix(IN_MEGATRON)).is_file():
        raise InputError(f"{case.folder}: Megatron {arm.version} has no script {setting.script}")
    states = msgspec.json.decode((folder / _STATES_FILE).read_bytes(), type=list[PatchState])
    patches = list(map(Patch, [patch.name for patch in arm.patches], hashes, states))
    if arm.edits:
        folder = _edited(folder, arm.edits)
        patches.append(Patch("edits", arm.edits.name))
    source = megatron.source if megatron else Source()
    return Overlay(folder, source, bridge.source if bridge else None, patches)


def store_edits(files: Files, cache: Path) -> Path:
    """For `Arm.edits`. Whole files, as a patch may also fit a twin of the code that it is for."""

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


def _apply(patch: Path, folder: Path) -> PatchState:
    diff = patch_diff(patch)
    if not diff.strip():
        raise InputError(f"{patch}: holds no unified diff")
    # Asked first, because a hunk that only adds lines would often apply a second time.
    if already_applied(diff, folder):
        return "already merged"
    return "applied" if apply_diff(diff, folder) else "does not apply"
