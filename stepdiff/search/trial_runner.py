"""Runs a case's arms at any version, with any edits, in one world, apart from its own series."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.sides.side import side_of_runs
from stepdiff.case import Arm, Case, Project, Request
from stepdiff.case.recipe import runs_in
from stepdiff.measure.jobs import Job
from stepdiff.measure.reuse.stored_runs import Reusable, set_aside
from stepdiff.measure.scheduling.backlog import Backlog
from stepdiff.measure.sources.history import Revision
from stepdiff.measure.sources.presets.bridge import versions_served
from stepdiff.records.bisection import FOLDER, Measure
from stepdiff.records.errors import InputError
from stepdiff.records.questions import FLOOR, NEEDS
from stepdiff.records.run import Purpose, Role, StoredRun, Used, load_runs
from stepdiff.workflows.measure import Selection, plan_case, run_jobs

Point = Revision | Arm  # the usual arm at a version, or another one, with a name of its own
_ROLES: tuple[Role, ...] = ("baseline", "candidate")


class OutOfTime(Exception):
    """A run is needed, and the deadline has passed."""


def name_at(arm: Arm, point: Revision) -> str:
    return f"{arm.name}-{point.version.name.replace(' ', '-')}"


class TrialRunner:
    def __init__(
        self,
        project: Project,
        case: Case,
        arm: Arm,
        request: Request,
        setting: str,
        data: Path,
        offline: bool = False,
    ) -> None:
        self.folder = data / case.name / FOLDER
        self.used: dict[str, StoredRun] = {}
        self.deadline = math.inf  # by time.monotonic; finished runs are still handed out after it
        self.timeout_s = case.timeout_s
        self.long_profiles = False
        self.interleave = case.interleave
        self.open_ended = False  # whether rounds go on until a verdict, which widens its interval
        self._project, self._case, self._arm = project, case, arm
        self._request, self._data, self.offline = request, data, offline
        self._settings = (setting,) if setting else ()
        self._plans: dict[tuple[str, ...], list[Job]] = {}
        self._singles: dict[tuple[str, str], StoredRun] = {}
        self._asked_for: set[str] = set()  # fingerprints
        self._on: Measure | None = None
        self._inputs: dict[str, Used] = {}  # of all the runs that were handed out, by digest

    def settle_on(self, on: Measure, point: Point) -> Job:
        """Keeps to the first of the machine's settings and worlds that can answer."""
        purpose = NEEDS[on].verdict
        jobs = [stage[0] for stage in self._plan([point], purpose) if stage]
        if on == "accuracy":  # fake peers can be compared too, but hide some faults
            jobs.sort(key=lambda job: job.world.peers == "fake")
        for job in jobs:
            can_answer = on in ("status", "accuracy") or job.world.valid_for(on)
            if can_answer and runs_in(self._case.settings[job.setting.name], self._arm):
                self._settings = (job.setting.name,)
                self._request = replace(self._request, world=job.world.name)
                self._on = on
                return job
        raise InputError(
            f"{self._case.name}: the {on} of arm {self._arm.name} cannot be measured in this world"
            " and setting; choose others with --world and --setting"
        )

    def fit_together(self, points: Sequence[Point]) -> bool:
        return sum(job.share_of_machine for job in self._jobs(points, "timing")) <= 1

    def overlay(self, point: Point) -> Path:
        """Raises InputError if the version cannot be had."""
        return self._jobs([point], "timing")[0].overlay.folder

    def run(self, point: Point, purpose: Purpose) -> StoredRun:
        return self.together([point], purpose)[0]

    def together(self, points: Sequence[Point], purpose: Purpose) -> list[StoredRun]:
        """One run of each. Those that are lacking start at once."""
        keys = [(self._arm_at(point).name, purpose) for point in points]
        lacking = {k: p for k, p in zip(keys, points, strict=True) if k not in self._singles}
        for key, point in list(lacking.items()):
            if stored := self._made_by_the_case(point, purpose):
                self._admit([stored])
                self._singles[key] = stored
                del lacking[key]
        made = self.runs(list(lacking.values()), purpose) if lacking else []
        self._singles |= {key: runs[0] for key, runs in zip(lacking, made, strict=True)}
        found = [self._singles[key] for key in keys]
        self.used |= {os.path.relpath(stored.folder, self.folder): stored for stored in found}
        return found

    def runs(
        self, points: Sequence[Point], purpose: Purpose, rounds: int = 1
    ) -> list[list[StoredRun]]:
        """Each point's runs. Those made earlier are reused, which is how a search resumes."""
        planned = self._jobs(points, purpose)
        case = replace(
            planned[0].case, rounds=rounds, timeout_s=self.timeout_s, interleave=self.interleave
        )
        is_long = self.long_profiles and purpose == "profile"
        is_open = self.open_ended and purpose == "timing"
        jobs = [replace(job, case=case, is_long=is_long, open_ended=is_open) for job in planned]
        if self._request.remeasure:
            new = [job for job in jobs if job.digest not in self._asked_for]
            set_aside(Reusable(new, self.folder).stored(), case, self._data)
            self._asked_for.update(job.digest for job in new)
        is_late = time.monotonic() > self.deadline
        if is_late and Backlog([jobs], case, self._data, False, FOLDER).jobs:
            raise OutOfTime
        stored = run_jobs([jobs], case, self._data, remeasure=False, subfolder=FOLDER)
        self._admit(stored)
        return [[run for run in stored if run.run.arm == job.arm.name] for job in jobs]

    def compare(self, a: Point, b: Point, *purposes: Purpose, rounds: int = 0) -> Comparison:
        """On one run of each purpose, and on at least this many rounds that both were timed in."""
        timings = self.runs([a, b], "timing", rounds) if rounds else [[], []]
        shared = {s.run.round for s in timings[0]} & {s.run.round for s in timings[1]}
        singles = [self.together([a, b], purpose) for purpose in purposes]
        sides = []
        for point, timed, *others in zip((a, b), timings, *singles, strict=True):
            runs = [stored for stored in timed if stored.run.round in shared]
            self.used |= {stored.folder.name: stored for stored in runs}
            if point is a and "fingerprints" in purposes:
                runs += [self.run(point, purpose) for purpose in FLOOR]
            name = point.title if isinstance(point, Arm) else point.version.name
            sides.append(side_of_runs(name, [*runs, *others]))
        return Comparison(sides[0], sides[1])

    def _admit(self, runs: Sequence[StoredRun]) -> None:
        """Stop the search at a run that cannot be compared with its others."""
        for run in (stored.run for stored in runs):
            if run.disturbed and self._on == "time":
                raise InputError(
                    f"No verdict on step time: {run.disturbed}. Finished runs are kept: mend this,"
                    " and run the same command again to resume."
                )
            if run.used and run.used != self._inputs.get(run.used.digest):
                if not all(map(run.used.agrees_with, self._inputs.values())):
                    raise InputError(
                        f"{run.script}, or a file that it uses, was edited during the search;"
                        " start it again"
                    )
                self._inputs[run.used.digest] = run.used

    def _made_by_the_case(self, point: Point, purpose: Purpose) -> StoredRun | None:
        """An arm or a sweep may have made the same run under its own name. A timing is not
        borrowed, as it means something only within its round."""
        job = self._jobs([point], purpose)[0]
        wants_its_own = job.is_timed or self._request.remeasure or isinstance(point, Arm)
        for stored in [] if wants_its_own else load_runs(self.folder.parent):
            twin = replace(job, arm=replace(job.arm, name=stored.run.arm))
            if stored.run.purpose == purpose and twin.digest == stored.run.job_digest:
                reusable = Reusable([twin], self.folder.parent)
                if reusable.matches(stored.run) and not reusable.must_be_remade(stored.run):
                    return stored
        return None

    def _arm_at(self, point: Point) -> Arm:
        if isinstance(point, Arm):
            return point
        return self._arm.at(point.requested, name_at(self._arm, point), "timing", point.tree)

    def _jobs(self, points: Sequence[Point], purpose: Purpose) -> list[Job]:
        if (key := (purpose, *(self._arm_at(point).name for point in points))) not in self._plans:
            (self._plans[key],) = self._plan(points, purpose)
        return self._plans[key]

    def _plan(self, points: Sequence[Point], purpose: Purpose) -> list[list[Job]]:
        arms = [
            replace(
                arm.for_run(arm.name, purpose),
                role=_ROLES[min(place, 1)],
                depth="quick",
                settings=None,
            )
            for place, arm in enumerate(map(self._arm_at, points))
        ]
        case = replace(
            self._case,
            arms={arm.name: arm for arm in arms},
            settings={
                name: replace(
                    setting,
                    arms=None,
                    timed=None,
                    quick=None,
                    versions={
                        t: v for t, v in setting.versions.items() if t not in arms[0].versions
                    },
                    bridge_serves=versions_served(self._case, setting),
                )
                for name, setting in self._case.settings.items()
            },
        )
        selection = Selection(self._settings, purposes=(purpose,), offline=self.offline)
        return plan_case(self._project, case, self._request, selection)
