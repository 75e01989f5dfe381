"""Runs one arm of a case at any version, in one world, apart from the case's own series."""

import os
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.side import side_of_runs
from stepdiff.case import Arm, Case, Project, Request
from stepdiff.case.recipe import runs_in
from stepdiff.measure.jobs import Job
from stepdiff.measure.sources.history import Revision
from stepdiff.records.bisection import FOLDER, Measure
from stepdiff.records.errors import InputError
from stepdiff.records.questions import NEEDS
from stepdiff.records.run import Purpose, Role, StoredRun, load_runs
from stepdiff.workflows.measure import Selection, plan_case, run_jobs

_ROLES: tuple[Role, ...] = ("baseline", "candidate")


class ArmVersions:
    def __init__(
        self, project: Project, case: Case, arm: Arm, request: Request, setting: str, data: Path
    ) -> None:
        self.folder = data / case.name / FOLDER
        self.used: dict[str, StoredRun] = {}
        self._project, self._case, self._arm = project, case, arm
        self._request, self._data = request, data
        self._settings = (setting,) if setting else ()
        self._plans: dict[tuple[object, ...], list[Job]] = {}
        self._first: tuple[Job, str] | None = None  # with its fingerprint when the search began
        self.run = cache(self._run)

    def settle_on(self, on: Measure, point: Revision) -> Job:
        """Keeps to the first of the machine's settings and worlds that can answer."""
        purpose = NEEDS[on].verdict
        for job in (stage[0] for stage in self._plan([point], purpose) if stage):
            can_answer = on == "status" or job.world.valid_for(on)
            if can_answer and runs_in(self._case.settings[job.setting.name], self._arm):
                self._settings = (job.setting.name,)
                self._request = replace(self._request, world=job.world.name)
                self._first = job, job.fingerprint
                return job
        raise InputError(
            f"{self._case.name}: the {on} of arm {self._arm.name} cannot be bisected in this world"
            " and setting; choose others with --world and --setting"
        )

    def overlay(self, point: Revision) -> Path:
        """Raises InputError if the version cannot be had."""
        return self._jobs([point], "timing")[0].overlay.folder

    def runs(
        self, points: list[Revision], purpose: Purpose, rounds: int = 1
    ) -> list[list[StoredRun]]:
        """Each point's runs. Those made earlier are reused, which is how a bisection resumes."""
        jobs = self._jobs(points, purpose)
        case = replace(jobs[0].case, rounds=rounds)
        stored = run_jobs([jobs], case, self._data, remeasure=False, subfolder=FOLDER)
        if self._first and self._first[0].fingerprint != self._first[1]:
            raise InputError(f"{jobs[0].script}: edited during the bisection; start it again")
        return [[run for run in stored if run.run.arm == job.arm.name] for job in jobs]

    def compare(self, a: Revision, b: Revision, *purposes: Purpose, rounds: int = 0) -> Comparison:
        """On one run of each purpose, and on at least this many rounds that both were timed in."""
        timings = self.runs([a, b], "timing", rounds) if rounds else [[], []]
        shared = {s.run.round for s in timings[0]} & {s.run.round for s in timings[1]}
        sides = []
        for point, timed in zip((a, b), timings, strict=True):
            runs = [stored for stored in timed if stored.run.round in shared]
            self.used |= {stored.folder.name: stored for stored in runs}
            runs += [self.run(point, purpose) for purpose in purposes]
            sides.append(side_of_runs(point.version.name, runs))
        return Comparison(sides[0], sides[1])

    def _run(self, point: Revision, purpose: Purpose) -> StoredRun:
        stored = self._made_by_the_case(point, purpose) or self.runs([point], purpose)[0][0]
        self.used[os.path.relpath(stored.folder, self.folder)] = stored
        return stored

    def _made_by_the_case(self, point: Revision, purpose: Purpose) -> StoredRun | None:
        """An arm or a sweep may have made the same run under its own name. A timing is not
        borrowed, as it means something only within its round."""
        job = self._jobs([point], purpose)[0]
        for stored in [] if job.is_timed else load_runs(self.folder.parent):
            twin = replace(job, arm=replace(job.arm, name=stored.run.arm))
            if stored.run.purpose == purpose and twin.fingerprint == stored.run.fingerprint:
                return stored
        return None

    def _jobs(self, points: list[Revision], purpose: Purpose) -> list[Job]:
        if (key := (purpose, *points)) not in self._plans:
            (self._plans[key],) = self._plan(points, purpose)
        return self._plans[key]

    def _plan(self, points: list[Revision], purpose: Purpose) -> list[list[Job]]:
        arms = [
            replace(
                self._arm.at(point.megatron, name, purpose), role=role, depth="quick", settings=None
            )
            for role, point in zip(_ROLES, points, strict=False)
            for name in [f"{self._arm.name}-{point.version.name.replace(' ', '-')}"]
        ]
        case = replace(
            self._case,
            arms={arm.name: arm for arm in arms},
            settings={
                name: replace(setting, arms=None, megatron=None)
                for name, setting in self._case.settings.items()
            },
        )
        selection = Selection(self._settings, purposes=(purpose,))
        return plan_case(self._project, case, self._request, selection)
