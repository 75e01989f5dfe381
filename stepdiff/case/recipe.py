"""What one arm runs in one setting, and whether a stored run is of that recipe."""

import hashlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from stepdiff.case.model import Arm, Case, Setting
from stepdiff.case.versions import public_name
from stepdiff.records.run import Run, StoredRun
from stepdiff.records.secrets import redact_args, redact_mapping

_FLAG = re.compile(r"-[-A-Za-z]")
_DIFF_START = re.compile(rb"^(diff --git |--- \S)", re.MULTILINE)


def drop_flags(args: Iterable[str], flags: Collection[str]) -> list[str]:
    """`args` without these flags and their values."""
    kept = []
    dropping = False
    for word in args:
        if _FLAG.match(word):
            dropping = word in flags
        if not (dropping or word.partition("=")[0] in flags):
            kept.append(word)
    return kept


def arm_args(setting: Setting, arm: Arm) -> list[str]:
    return [*drop_flags(setting.args, arm.without), *arm.args]


def arm_env(setting: Setting, arm: Arm) -> dict[str, str]:
    return setting.env | arm.env


def arm_megatron(setting: Setting, arm: Arm) -> str:
    return setting.megatron or arm.megatron


def runs_in(setting: Setting, arm: Arm) -> bool:
    return (setting.arms is None or arm.name in setting.arms) and (
        arm.settings is None or setting.name in arm.settings
    )


def patch_diff(patch: Path) -> bytes:
    """The diff without its message, whichever line endings it was saved with."""
    text = patch.read_bytes().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    start = _DIFF_START.search(text)
    diff = text[start.start() :] if start else b""
    return diff if diff.endswith(b"\n") else diff + b"\n"


def patch_sha256(patch: Path) -> str:
    return hashlib.sha256(patch_diff(patch)).hexdigest()


def is_run_of(run: Run, case: Case) -> bool:
    """Whether the run measured an arm of the case as that arm is defined now."""
    arm, setting = case.arms.get(run.arm), case.settings.get(run.setting)
    if arm is None or setting is None:
        return False
    return (
        run.megatron.requested == public_name(arm_megatron(setting, arm))
        and run.args == redact_args(arm_args(setting, arm))
        and run.env == redact_mapping(arm_env(setting, arm))
        and run.pins == redact_args(arm.pins)
        and [patch.sha256 for patch in run.patches] == [patch_sha256(p) for p in arm.patches]
        and _has_bridge(run, setting.bridge)
    )


def _has_bridge(run: Run, wanted: str | None) -> bool:
    if run.bridge:
        return run.bridge.requested == public_name(wanted or "")
    return wanted in (None, run.versions.get("megatron-bridge"))


def current_runs(runs: Iterable[StoredRun], case: Case) -> list[StoredRun]:
    """The runs of the case, less those outdated by a branch that moved or an edited script."""

    def slot(run: Run) -> tuple[object, ...]:
        return run.arm, run.setting, run.purpose, run.where, run.hardware.name

    matching = sorted((s for s in runs if is_run_of(s.run, case)), key=lambda s: s.run.date)
    newest = {slot(stored.run): stored.run.fingerprint for stored in matching}
    return [stored for stored in matching if stored.run.fingerprint == newest[slot(stored.run)]]
