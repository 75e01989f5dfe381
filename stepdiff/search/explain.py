"""Finds the edit or the setting that makes a case's candidate worse, and proves it."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.analyze.comparison import Comparison
from stepdiff.case import Arm, Case, Project, Request
from stepdiff.case.recipe import arm_versions, sides_digest
from stepdiff.measure.cluster.membership import refuse_several_nodes
from stepdiff.measure.jobs import Job
from stepdiff.measure.launching.reaper import Nursery
from stepdiff.measure.progress import say
from stepdiff.records.bisection import Measure
from stepdiff.records.culprit import (
    FOLDER,
    Culprit,
    patch_beside,
    save_culprit,
    save_private_patch,
    sources_of,
    without_patch,
)
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.run import Status, StoredRun
from stepdiff.records.secrets import holds_secret
from stepdiff.search.clock import TimeGauge
from stepdiff.search.commits.trials import RAN_ITS_CODE, status_in_search
from stepdiff.search.edits.differences import Differences
from stepdiff.search.edits.patches import undoing_patch
from stepdiff.search.gauges import (
    AccuracyGauge,
    Gauge,
    LeakGauge,
    MemoryGauge,
    StatusGauge,
)
from stepdiff.search.search import MOST_PLACES, Search
from stepdiff.search.trial_runner import OutOfTime, TrialRunner
from stepdiff.workflows.measure import Selection, checked_plan, measure_plan

_OF_THE_MINUTES_TO_CHECK = 1 / 3
_NO_FURTHER_ROUND = 1e-9  # minutes; with none, the interval would not allow for later looks
_EXACT: dict[str, type[Gauge]] = {one.on: one for one in (StatusGauge, MemoryGauge, AccuracyGauge)}


class Inquiry(Struct, frozen=True, kw_only=True):
    on: Measure
    minutes: float
    setting: str = ""  # the world's usual one
    offline: bool = False
    sides_are_fresh: bool = False  # the case's own runs were just made, so `remeasure` spares them


class Explained(Struct, frozen=True):
    culprit: Culprit
    comparison: Comparison
    record: Path
    runs: list[StoredRun]
    patch: Path | None  # beside the record, unless it holds a secret

    @property
    def stored(self) -> list[Path]:
        """What an archive takes."""
        patches = [patch_beside(self.record)] if self.culprit.diff else []
        return [*(stored.folder for stored in self.runs), self.record, *patches]


@Nursery.kept()
def explain_case(
    project: Project, case: Case, inquiry: Inquiry, request: Request, data: Path
) -> Explained:
    refuse_several_nodes("explain")
    deadline = time.monotonic() + 60 * inquiry.minutes
    setting, offline = inquiry.setting, inquiry.offline
    versions = TrialRunner(project, case, case.candidate, request, setting, data, offline)
    job = versions.settle_on(inquiry.on, case.candidate)
    a, b = (_in_setting(arm, case, job) for arm in (case.baseline, case.candidate))
    say(f"checking {inquiry.on} in the {job.world.name} world ({job.setting.name})")

    def timings(goes_on: bool) -> list[list[StoredRun]]:
        """The case's own, so that `run`, `check` and the report share them."""
        most = _OF_THE_MINUTES_TO_CHECK * inquiry.minutes if goes_on else _NO_FURTHER_ROUND
        minutes = min(case.timing_minutes, most)
        arms = {arm.name: replace(arm, purposes=("timing",)) for arm in (a, b)}
        sides = replace(case, arms=arms, timing_minutes=minutes)
        selection = Selection((job.setting.name,), offline=offline)
        plan = checked_plan(project, sides, replace(request, world=job.world.name), selection)
        anew = request.remeasure and not (inquiry.sides_are_fresh or goes_on)
        runs = measure_plan(plan, sides, data, anew).runs
        return [[stored for stored in runs if stored.run.arm == name] for name in arms]

    exact = _EXACT.get(inquiry.on)
    gauge = _checked(exact(versions, a, b) if exact else TimeGauge(versions, a, b, timings))
    culprit, patch = _nothing_named(gauge, case, job), b""
    if gauge.is_worth_a_search:
        differences = Differences(versions, case.settings[job.setting.name], a, b, project.cache)
        versions.deadline = deadline
        if not differences.all:
            culprit = replace(culprit, notes=["The sides differ in no setting and no statement."])
        else:
            search = _searched(gauge, differences, project.cache)
            culprit = _nothing_named(gauge, case, job)  # further rounds may have moved the verdict
            if culprit.worse is not False:
                patch = undoing_patch(differences.edits_in(sorted(search.to_undo)))
                culprit = _named(culprit, search, differences, patch, time.monotonic() > deadline)
    elif gauge.on == "time" and gauge.sides.time.direction == "unsure":
        culprit = replace(culprit, notes=["More --rounds, or a quieter machine, may decide it."])
    asked = digest(culprit.recipe, culprit.setting, culprit.world, culprit.hardware)
    record = data / case.name / FOLDER / f"{culprit.on}-{asked[:8]}.json"
    patch_file = patch_beside(record) if patch else None
    try:
        if holds_secret(culprit.diff):
            culprit = without_patch(culprit)
            patch_file = save_private_patch(patch, project.cache, f"{case.name}-{record.stem}")
        save_culprit(culprit, record, patch)
    except OSError as error:
        raise InputError(
            f"{error.filename or record}: {error.strerror}. The runs are kept; rerun."
        ) from error
    return Explained(culprit, gauge.sides, record, gauge.shown, patch_file)


def _in_setting(arm: Arm, case: Case, job: Job) -> Arm:
    return replace(arm, versions=arm_versions(case.settings[job.setting.name], arm))


def _checked(gauge: Gauge) -> Gauge:
    """If only the candidate fails, or if it leaks, that is what has to be explained."""
    sides = gauge.check()
    for run in sides.a.runs + sides.b.runs:
        if (status := status_in_search(run)) not in RAN_ITS_CODE:
            raise InputError(
                f"{run.case}: {run.arm}: {': '.join(filter(None, [status, run.error]))}"
            )
    failed = [run for run in sides.b.runs if not run.ok]
    if gauge.on == "memory" and gauge.worse is False and not failed:
        leak = LeakGauge(gauge.versions, *gauge.arms)
        leak.check()
        return leak if leak.worse else gauge
    if gauge.on == "status" or not failed or not all(run.ok for run in sides.a.runs):
        return gauge
    say(f"the candidate does not run ({failed[0].status}), so that is explained instead")
    instead = StatusGauge(gauge.versions, *gauge.arms)
    instead.purpose = failed[0].purpose
    instead.check()
    return instead


def _searched(gauge: Gauge, differences: Differences, cache: Path) -> Search:
    seconds = max(stored.run.seconds for stored in gauge.shown)
    if all(stored.run.status != Status.TIMED_OUT for stored in gauge.ends):
        # A mixture may never end.
        gauge.versions.timeout_s = min(gauge.versions.timeout_s, 60 + 5 * seconds)
    searches = [search := Search(gauge, differences, cache)]
    reached = search.reached
    say(f"the sides differ in {len(differences.all)} edits and settings, of which {reached} ran")
    with suppress(OutOfTime):
        while True:
            search.narrow(seconds_for_proof=gauge.runs_of_a_proof * seconds)
            gauge.check_again()
            if search.has_a_culprit and gauge.worse:
                search.prove()
            if search.is_confirmed or not gauge.try_another_way():
                break
            say("that found nothing which fresh runs bear out, so now the clock judges each trial")
            searches.append(search := Search(gauge, differences, cache))
    return max(searches, key=lambda one: (one.is_confirmed, one.has_a_culprit))


def _nothing_named(gauge: Gauge, case: Case, job: Job) -> Culprit:
    sides, runs = gauge.sides, gauge.shown
    verdict = [*sides.status.verdict()] or gauge.verdict()
    if not verdict:
        verdict = ["Both sides run." if gauge.on == "status" else f"The runs show no {gauge.on}."]
    return Culprit(
        case=case.name,
        on=gauge.on,
        worse=gauge.worse,
        verdict=" ".join(verdict),
        notes=list(gauge.notes),
        trials=gauge.trials,
        runs=sorted({os.path.relpath(stored.folder, gauge.versions.folder) for stored in runs}),
        recipe=sides_digest(case, case.settings[job.setting.name]),
        sources=sources_of(sides.a.runs + sides.b.runs),
        setting=job.setting.name,
        world=job.world,
        hardware=job.machine.used_by(job.world),
        date=max(stored.run.date for stored in runs),
    )


def _named(
    culprit: Culprit, search: Search, differences: Differences, patch: bytes, is_late: bool
) -> Culprit:
    named = search.named
    return replace(
        culprit,
        commit=search.commit,
        sites=differences.sites_of(named)[:MOST_PLACES],
        settings=differences.settings_in(named),
        causes=search.causes if search.has_a_culprit else 0,
        diff=patch.decode(errors="replace"),
        undone=search.undone,
        added=search.added,
        confirmed=search.is_confirmed,
        notes=[*culprit.notes, *_notes(search, culprit.worse, is_late)],
        differences=len(differences.all),
        reached=search.reached,
        suspects=0 if search.has_a_culprit else len(named),
    )


def _notes(search: Search, worse: bool | None, is_late: bool) -> Iterator[str]:
    again = "Run it again, or with more minutes, and it goes on from here."
    if worse is None:
        yield "The profiles point here, but the clock could not tell the gap from noise."
    elif search.is_confirmed and not search.is_finished:
        yield f"The minutes ran out in the search for a further cause. {again}"
    elif search.is_confirmed and not search.added:
        yield f"The minutes ran out before it was added to the baseline. {again}"
    elif not search.is_finished or (search.has_a_culprit and is_late and not search.is_confirmed):
        yield f"The minutes ran out. {again}"
    elif not search.has_a_culprit:
        yield "No few changes could be found whose undoing closes a quarter of the gap."
