"""What one arm runs in one setting, and whether a stored run is of that recipe."""

import hashlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from stepdiff.case.model import Arm, Case, Setting
from stepdiff.case.script_files import script_digest
from stepdiff.case.versions import public_name
from stepdiff.records.digest import digest
from stepdiff.records.reuse import last_reused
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


def sides_digest(case: Case, setting: Setting) -> str:
    """Of what the baseline and the candidate run there. The same on any machine."""
    sides = [
        [
            public_name(arm_megatron(setting, arm)),
            redact_args([*arm_args(setting, arm), *arm.pins]),
            redact_mapping(arm_env(setting, arm)),
            [patch_sha256(patch) for patch in arm.patches],
        ]
        for arm in (case.baseline, case.candidate)
    ]
    return digest(
        sides, script_digest(case, setting), setting.bridge and public_name(setting.bridge)
    )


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
    """One that nobody asked for was installed, or was supplied in place of one too old."""
    if run.bridge and run.bridge.requested:
        return run.bridge.requested == public_name(wanted or "")
    return wanted in (None, run.versions.get("megatron-bridge"))


def current_runs(runs: Iterable[StoredRun], case: Case) -> list[StoredRun]:
    """The runs of the case, less those outdated by a branch that moved or an edited script.

    Of several kinds of run in one slot, the one that was last made or reused counts.
    """
    matching = sorted((s for s in runs if is_run_of(s.run, case)), key=lambda s: s.run.date)
    reused = {folder: last_reused(folder) for folder in {s.folder.parent for s in matching}}

    def last_wanted(stored: StoredRun) -> str:
        dates = stored.run.date, reused[stored.folder.parent].get(stored.run.fingerprint, "")
        return max(date.removesuffix("Z") for date in dates)  # only one has fractions of a second

    alike = _of_one_script([stored.run for stored in sorted(matching, key=last_wanted)], case)
    latest = {(_place(run), run.arm, run.purpose): run.fingerprint for run in alike}
    return [
        stored
        for stored in matching
        for run in [stored.run]
        if run.fingerprint == latest.get((_place(run), run.arm, run.purpose))
    ]


def _place(run: Run) -> tuple[object, ...]:
    return run.setting, run.where, run.hardware.name


def _of_one_script(runs: list[Run], case: Case) -> list[Run]:
    """In each place, those of today's script, or else of the last one that ran there. Arms that
    ran different scripts are never compared. A run that does not say which it ran stays."""
    known = [run for run in runs if run.script_digest]
    today = {name: script_digest(case, case.settings[name]) for name in {r.setting for r in known}}
    todays_last = sorted(known, key=lambda run: run.script_digest == today[run.setting])
    chosen = {_place(run): run.script_digest for run in todays_last}
    return [run for run in runs if run.script_digest in ("", chosen.get(_place(run)))]
