"""Measures a case, here or across nodes: what `stepdiff run` and the first notebook do."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.case import Case, Project, Request, Selection
from stepdiff.case.recipe import runs_in
from stepdiff.measure.checks.problem import Problem
from stepdiff.measure.cluster.coordinator import Coordinator, coordinator_for, refusing_together
from stepdiff.measure.cluster.membership import cluster_from
from stepdiff.measure.host.machine import this_machine
from stepdiff.measure.jobs import Job
from stepdiff.measure.launching.fork_server import ForkServer
from stepdiff.measure.planning import CasePlan, make_plan
from stepdiff.measure.progress import say
from stepdiff.measure.reuse.stored_runs import reuse_note, set_aside
from stepdiff.measure.runner import run_batches
from stepdiff.measure.scheduling.backlog import Backlog
from stepdiff.measure.scheduling.batches import batches_for
from stepdiff.measure.scheduling.estimate import duration_words
from stepdiff.records.errors import InputError
from stepdiff.records.recordings.run_warnings import warnings_by_kind
from stepdiff.records.reuse import last_reused, note_reuse
from stepdiff.records.run import StoredRun
from stepdiff.workflows.extra_rounds import ExtraRounds
from stepdiff.workflows.sparing import sparing

EVERYTHING = Selection()


class Measured(Struct, frozen=True):
    runs: Sequence[StoredRun] = ()  # made now or reused
    fallback: str = ""  # why `auto` could run nothing, so that the recorded runs must serve
    reused: Sequence[StoredRun] = ()
    not_run: Sequence[Problem] = ()  # the settings and arms that this machine cannot run
    warnings: Sequence[Problem] = ()  # found before the launch; a run has its own too


def notices_of(cases: Sequence[Measured]) -> list[str]:
    """List what the reader of a report must know about this measuring, as plain text.

    A run's warning is among the notices because it may be why the report falls back on other runs.
    """
    shown = "Nothing could be measured on this machine, so the recorded runs are shown: "
    notices = [
        *(shown + one.fallback for one in cases if one.fallback),
        *(str(problem) for one in cases for problem in one.not_run),
        *(f"Before the launch: {problem}" for one in cases for problem in one.warnings),
        *(
            f"On this machine, in {one.runs[0].run.case}: {warning}"
            for one in cases
            for warning in _warnings_of(one.runs)
        ),
        reuse_note([stored for one in cases for stored in one.reused]),
    ]
    return [notice.replace("`", "") for notice in dict.fromkeys(notices) if notice]


def _warnings_of(runs: Sequence[StoredRun]) -> list[str]:
    return list(warnings_by_kind(stored.run for stored in runs).values())


def measure_case(project: Project, case: Case, request: Request) -> Measured:
    """Make the runs that a case lacks. If `auto` can run nothing, the recorded runs serve."""
    if request.world == "recorded":
        return Measured()
    cluster = cluster_from(os.environ)
    if cluster.node:
        with refusing_together(cluster, project):
            raise InputError("only node 0 writes the report; start `stepdiff run` on the others")
    try:
        plan = checked_plan(project, case, request)
    except InputError as error:
        # The recorded runs cannot answer for a version that the user chose.
        asked = request.world != "auto" or request.moves_a_version or cluster.nodes > 1
        if asked or not (project.data / case.name).is_dir():
            raise
        say(f"{str(error).rstrip('.')}. The recorded runs are used instead.")
        return Measured(fallback=str(error).rstrip("."))
    plan, case = sparing(project, case, request, plan)
    return measure_plan(plan, case, project.local, request.remeasure)


def checked_plan(
    project: Project, case: Case, request: Request, selection: Selection = EVERYTHING
) -> CasePlan:
    """Plan a case, and raise InputError for any refusal before a run has started."""
    machine = this_machine()
    with refusing_together(machine.cluster, project):
        return _accepted(make_plan(project, case, request, selection, machine), case)


def refuse_no_runs(cases: Sequence[Case], selection: Selection, has_runs: bool) -> None:
    """Say why a request that was refused nowhere still has nothing to run."""
    if has_runs:
        return
    flags = {"setting": selection.settings, "arm": selection.arms, "purpose": selection.purposes}
    given = " ".join(f"--{flag} {name}" for flag, names in flags.items() for name in names)
    offers = [
        f"{arm.name} makes {', '.join(arm.purposes) or 'no'} runs in the settings"
        f" {', '.join(name for name, one in case.settings.items() if runs_in(one, arm))}"
        for case in cases
        for arm in [case.arms[name] for name in selection.arms] or [case.baseline, case.candidate]
    ]
    raise InputError(
        f"{given or 'the request'} selects no run in this world and at this depth:"
        f" {'; '.join(offers)}"
    )


def plan_case(
    project: Project, case: Case, request: Request, selection: Selection = EVERYTHING
) -> list[list[Job]]:
    """Return the jobs of each stage that can run."""
    return checked_plan(project, case, request, selection).jobs


def prepare_case(project: Project, case: Case, request: Request, selection: Selection) -> set[Path]:
    """Build the overlays for a world that this machine need not be able to run."""
    plan = make_plan(project, case, request, selection, this_machine(), for_this_machine=False)
    return {
        job.overlay.folder for stage in (*_accepted(plan, case).jobs, *plan.spare) for job in stage
    }


def _accepted(plan: CasePlan, case: Case) -> CasePlan:
    if refusals := plan.having("refused"):
        raise InputError(str(refusals[0]))
    for problem in plan.problems:
        _say_once(f"{problem.effect}: {problem}", case.folder)
    return plan


@functools.cache
def _say_once(message: str, _about: Path) -> None:
    """Print a message only the first time, as a search plans again for every version."""
    say(message)


def measure_plan(
    plan: CasePlan,
    case: Case,
    data: Path,
    remeasure: bool,
    goes_on: Callable[[Sequence[StoredRun]], bool] | None = None,
) -> Measured:
    """Make the plan's runs. `goes_on` sees a first run of each side, before either is timed."""

    def opened(job: Job) -> Job:
        return replace(job, open_ended=bool(case.timing_minutes and job.is_timed and job.is_a_side))

    first = Measured()
    with ForkServer.kept():
        if plan.dry_jobs:
            first = _measure(plan.dry_jobs, case, data, remeasure, "")
            plan = _accepted(plan.after_dry([stored.run for stored in first.runs]), case)
        elif goes_on and (pair := _untimed_pair(plan)):
            first = _measure([pair], case, data, remeasure, "")
            others = [
                [job for job in own if all(job is not one for one in pair)] for own in plan.jobs
            ]
            plan = replace(plan, jobs=[stage for stage in others if stage])
        if goes_on and not goes_on(first.runs):
            return first
        jobs = [list(map(opened, stage)) for stage in plan.jobs]
        rest = Measured()
        if jobs or not first.runs:
            rest = _measure(jobs, case, data, remeasure, "", ExtraRounds(jobs))
    return Measured(
        runs=[*first.runs, *rest.runs],
        reused=[*first.reused, *rest.reused],
        not_run=plan.having("not run"),
        warnings=plan.having("warning"),
    )


def _untimed_pair(plan: CasePlan) -> list[Job]:
    """Return an untimed job of each side, if the sides run different code on one node.

    Without such jobs the first round of timings does as well, since that goes alone.
    """
    for stage in plan.jobs:
        untimed = [job for job in stage if job.is_a_side and not job.needs_quiet]
        pair = [job for job in untimed if job.purpose == untimed[0].purpose]
        if len({job.overlay.folder for job in pair}) == 2 and pair[0].machine.cluster.nodes == 1:
            return pair
    return []


def run_jobs(
    jobs: list[list[Job]], case: Case, data: Path, remeasure: bool, subfolder: str = ""
) -> list[StoredRun]:
    """Make or reuse the jobs' runs in data/CASE/SUBFOLDER.

    Across nodes, every node calls this, and only node 0 gets the runs.
    """
    return list(_measure(jobs, case, data, remeasure, subfolder).runs)


@ForkServer.kept()
def _measure(
    jobs: list[list[Job]],
    case: Case,
    data: Path,
    remeasure: bool,
    subfolder: str,
    extra: ExtraRounds | None = None,
) -> Measured:
    def make(coordinator: Coordinator | None = None) -> Measured:
        measured = _make_runs(jobs, case, data, remeasure, subfolder, coordinator)
        if not extra:
            return measured
        runs = extra.added_to(
            measured.runs, lambda batch: run_batches([batch], data, data / case.name, coordinator)
        )
        if not extra.needs_long_profiles(runs):
            return replace(measured, runs=runs)
        say(f"{case.name}: the slow steps decide, so the profiles must hold them")
        more = _make_runs([extra.long_profiles], case, data, remeasure, "", coordinator)
        return Measured([*runs, *more.runs], reused=[*measured.reused, *more.reused])

    every = [job for stage in jobs for job in stage] + (extra.long_profiles if extra else [])
    try:
        if not every or (cluster := every[0].machine.cluster).nodes == 1:
            return make()
        with coordinator_for(cluster, every) as coordinator:
            if cluster.node == 0:
                return make(coordinator)
            coordinator.follow()
            return Measured()
    except OSError as error:
        raise InputError(
            f"{error.filename or data}: {error.strerror}. Finished runs are kept: mend this, and"
            " run the same command again to resume."
        ) from error


def _make_runs(
    jobs: list[list[Job]],
    case: Case,
    data: Path,
    remeasure: bool,
    subfolder: str,
    coordinator: Coordinator | None = None,
) -> Measured:
    folder, backlog = data / case.name / subfolder, Backlog(jobs, case, data, remeasure, subfolder)
    _announce(backlog, case, is_search=bool(subfolder))
    set_aside(backlog.outdated, case, data)
    if backlog.reused:
        note_reuse(folder, (stored.run.reuse_key for stored in backlog.reused))
    made, batches = run_batches(backlog.retries, data, folder, coordinator), backlog.batches
    if any(stored.run.ok for stored in made):
        finished = [stored.run for stored in (*backlog.reused, *made)]
        batches = [batch for stage in jobs for batch in batches_for(stage, finished, case.rounds)]
    made += run_batches(batches, data, folder, coordinator)
    if made and last_reused(folder):  # a run's own date is too coarse to come after that note
        note_reuse(folder, (stored.run.reuse_key for stored in made))
    return Measured([*backlog.reused, *made], reused=backlog.reused)


def _announce(backlog: Backlog, case: Case, is_search: bool) -> None:
    say(f"{case.name}: runs to make: {len(backlog.jobs)}, reused: {len(backlog.reused)}")
    if is_search:
        return
    if backlog.jobs:
        say(f"{case.name}: estimated time: {duration_words(backlog.estimated_seconds)}")
    if backlog.reused:
        say(reuse_note(backlog.reused), stays=not backlog.jobs)
    for warning in _warnings_of(backlog.reused):
        say(f"warning: of a reused run: {warning}")
