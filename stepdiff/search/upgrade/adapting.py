"""Finds the flags that an arm's version refuses, dates that in the history, and changes the arm."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from stepdiff.case import Arm, Case
from stepdiff.case.model import FULL
from stepdiff.case.recipe import arm_args, drop_flags, runs_in
from stepdiff.case.versions import merge_base_of
from stepdiff.measure.progress import say
from stepdiff.measure.sources.fetch import Sources
from stepdiff.measure.sources.history import Revision
from stepdiff.measure.sources.overlays import overlay_for
from stepdiff.records.answer import Adaptation, Likeness, Refusal, Version
from stepdiff.records.errors import InputError
from stepdiff.records.launch import split_arguments
from stepdiff.records.run import StoredRun
from stepdiff.search.commits.bisection import Bisection, arm_at
from stepdiff.search.commits.boundary import boundary_in
from stepdiff.search.trial_runner import TrialRunner
from stepdiff.search.upgrade.flags import Program
from stepdiff.search.upgrade.refusals import Refused, may_be_refused, refusals_in

_DEEPEST_OWN_FILE = 4  # parts of its path from the script's folder


class RefusalReader:
    """Reads the source of the arms of one setting, to say why a run did not start."""

    def __init__(self, case: Case, setting: str, cache: Path, offline: bool = False) -> None:
        self._case, self._setting = case, case.settings[setting]
        self._sources = Sources(cache, offline)

    @classmethod
    def of(cls, runner: TrialRunner) -> Self:
        return cls(runner.case, runner.job.setting.name, runner.project.cache, runner.offline)

    def refused(self, failed: StoredRun, arm: Arm, taking: Arm) -> list[Refused]:
        """Return the flags that ended the arm's run, and that the version of `taking` takes."""
        if not may_be_refused(failed) or arm.versions == taking.versions:
            return []
        settings = (
            one for one in self._case.settings.values() if one.script == self._setting.script
        )
        lines = (arm_args(setting, arm) for setting in settings if runs_in(setting, arm))
        given = [one for line in (failed.run.args, *lines) for one in split_arguments(line)]
        found = refusals_in(failed, given, self.program(taking), self.program(arm))
        return list(map(_as_new, found)) if is_merge_base(arm, taking) else found

    def dated(self, found: Iterable[Refused], arm: Arm, taking: Arm) -> list[Refusal]:
        """Return the refusals, each with the commit or release at which the source changes."""
        if is_merge_base(arm, taking):
            return [one.refusal for one in found]
        return [replace(one.refusal, version=self._version_of(one, arm, taking)) for one in found]

    def program(self, arm: Arm) -> Program:
        overlay = overlay_for(self._case, self._setting, arm, self._sources).folder
        if self._setting.script_tree:
            return Program(overlay)
        home = (self._case.folder / self._setting.script_path).parent
        near = (f"{'[!.]*/' * depth}*.py" for depth in range(_DEEPEST_OWN_FILE))
        return Program(overlay, (file for pattern in near for file in home.glob(pattern)))

    def _version_of(self, refused: Refused, arm: Arm, taking: Arm) -> Version | None:
        """Bisect by reading, as `stepdiff bisect` does by running."""
        sides: dict[Revision, Likeness] = {}

        def sides_of(points: Sequence[Revision]) -> list[Likeness]:
            for point in (point for point in points if point not in sides):
                sides[point] = "skipped"
                with suppress(InputError):
                    is_taken = refused.is_taken_by(self.program(arm_at(arm, point)))
                    sides[point] = "good" if is_taken else "bad"
            return [sides[point] for point in points]

        for tree, bad in () if self._sources.offline else arm.versions.items():
            if (good := taking.versions.get(tree, bad)) == bad:
                continue
            say(f"reading the history for {refused.refusal.flag}")
            try:
                walk = Bisection(tree, good, bad, self._sources.cache, by_commit=False)
            except InputError as error:
                say(f"there is no history to read ({error})")
                continue
            if sides_of([walk.line.points[0], walk.line.points[-1]]) == ["good", "bad"]:
                _, *between, after = boundary_in(walk.line, walk.history, sides_of, width=1)
                return None if between else after.version
        return None


def is_merge_base(arm: Arm, other: Arm) -> bool:
    return any(merge_base_of(v) == arm.versions.get(tree) for tree, v in other.versions.items())


def _as_new(refused: Refused) -> Refused:
    """A flag that a pull request adds is a part of it, so its merge base runs without."""
    if refused.refusal.kind != "removed":
        return refused
    new = replace(refused.refusal, kind="new", is_safe=True, why="the pull request adds it")
    return refused._replace(refusal=new)


def adaptation_of(case: Case, side: Arm, refusals: list[Refusal], started: bool) -> Adaptation:
    full = case.settings[FULL]
    launch = [Path(full.script_path).name, *arm_args(full, adapted(side, refusals))]
    return Adaptation(
        side="A" if side.role == "baseline" else "B",
        title=side.title,
        refusals=refusals,
        launch=launch if all(one.is_safe for one in refusals) else [],
        started=started,
    )


def adapted(arm: Arm, refusals: Iterable[Refusal]) -> Arm:
    """Return the arm with each refused flag renamed, added or else dropped, in every setting."""
    for one in refusals:
        if one.kind == "renamed":
            arm = replace(arm, renamed=arm.renamed | {one.flag: one.instead[0]})
        else:
            args = *drop_flags(arm.args, [one.flag]), *one.instead
            arm = replace(arm, without=(*arm.without, one.flag), args=args)
    return arm
