"""Measures a case, here or across nodes: what `stepdiff run` and the first notebook do."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from stepdiff.case import Case, Project, Request
from stepdiff.measure.cluster.coordinator import Coordinator, coordinator_for
from stepdiff.measure.cluster.membership import cluster_from
from stepdiff.measure.cluster.shared_store import refusing_together
from stepdiff.measure.jobs import Job, arms_of, purposes_of
from stepdiff.measure.machine import Machine, this_machine
from stepdiff.measure.progress import say
from stepdiff.measure.runner import run_batches
from stepdiff.measure.schedule import batches_for
from stepdiff.measure.sources.fetch import Sources
from stepdiff.measure.sources.overlays import overlay_for
from stepdiff.measure.worlds import Stage, runnable, stages_in, usual_world_names
from stepdiff.records.errors import InputError
from stepdiff.records.run import StoredRun, load_runs

SUPERSEDED = ".superseded"


class Selection(Struct, frozen=True):
    """Narrows a request to part of a case. Empty means all."""

    settings: tuple[str, ...] = ()
    arms: tuple[str, ...] = ()
    purposes: tuple[str, ...] = ()
    offline: bool = False


EVERYTHING = Selection()


class Measured(Struct, frozen=True):
    runs: Sequence[StoredRun] = ()  # made now or reused
    fallback: str = ""  # why `auto` could run nothing, so that the recorded runs must serve


def measure_case(project: Project, case: Case, request: Request) -> Measured:
    if request.world == "recorded":
        return Measured()
    cluster = cluster_from(os.environ)
    if cluster.node:
        with refusing_together(cluster):
            raise InputError("only node 0 writes the report; start `stepdiff run` on the others")
    try:
        jobs = plan_case(project, case, request)
    except InputError as error:
        # The recorded runs cannot answer for a version that the user chose.
        moved = request.version or request.baseline or request.candidate or request.bridge_version
        asked = request.world != "auto" or moved or cluster.nodes > 1
        if asked or not (project.data / case.name).is_dir():
            raise
        say(f"{error}. The recorded runs are used instead.")
        return Measured(fallback=str(error))
    return Measured(run_jobs(jobs, case, project.local, request.remeasure))


def plan_case(
    project: Project, case: Case, request: Request, selection: Selection = EVERYTHING
) -> list[list[Job]]:
    """The jobs of each stage. All that can be refused is refused here, before anything starts."""
    machine = this_machine()
    if machine.cluster.nodes == 1 and os.environ.get("SLURM_JOB_NUM_NODES", "1") != "1":
        say("only this node of the allocation is used; to use all, start stepdiff with srun")
    with refusing_together(machine.cluster):
        stages = runnable(_stages(case, request, selection, machine), case, machine)
        return _jobs(project, case, request, selection, stages, machine)


def prepare_case(project: Project, case: Case, request: Request, selection: Selection) -> set[Path]:
    """Build the overlays for a world that this machine need not be able to run."""
    machine = this_machine()
    stages = _stages(case, request, selection, machine)
    jobs = _jobs(project, case, request, selection, stages, machine)
    return {job.overlay.folder for stage in jobs for job in stage}


def run_jobs(
    jobs: list[list[Job]], case: Case, data: Path, remeasure: bool, subfolder: str = ""
) -> list[StoredRun]:
    """Into data/CASE/SUBFOLDER. Across nodes every node calls this, and node 0 gets the runs."""
    folder = data / case.name / subfolder
    every = [job for stage in jobs for job in stage]
    try:
        if not every or (cluster := every[0].machine.cluster).nodes == 1:
            return _make_runs(jobs, case, data, folder, remeasure)
        with coordinator_for(cluster, every) as coordinator:
            if cluster.node == 0:
                return _make_runs(jobs, case, data, folder, remeasure, coordinator)
            coordinator.follow()
            return []
    except OSError as error:
        raise InputError(
            f"{error.filename or data}: {error.strerror}. Finished runs are kept: mend this, and"
            " run the same command again to resume."
        ) from error


def _make_runs(
    jobs: list[list[Job]],
    case: Case,
    data: Path,
    folder: Path,
    remeasure: bool,
    coordinator: Coordinator | None = None,
) -> list[StoredRun]:
    wanted = {job.fingerprint for stage in jobs for job in stage}

    def stored_runs() -> list[StoredRun]:
        return [s for s in load_runs(folder) if s.run.fingerprint in wanted]

    if remeasure:
        _set_aside(stored_runs(), data / SUPERSEDED / case.name)
    finished = [stored.run for stored in stored_runs()]
    batches = [batch for stage in jobs for batch in batches_for(stage, finished, case.rounds)]
    to_make = sum(len(batch.jobs) for batch in batches)
    say(f"{case.name}: runs to make: {to_make}, reused: {len(finished)}")
    run_batches(batches, data, folder, coordinator)
    return stored_runs()


def _stages(case: Case, request: Request, selection: Selection, machine: Machine) -> list[Stage]:
    if request.world == "recorded":
        raise InputError("the recorded world runs nothing; allowed: auto, node, shared, solo, cpu")
    names = usual_world_names(case, machine) if request.world == "auto" else [request.world]
    has_gpus = machine.cluster.has_gpus
    return [
        stage
        for name in names
        for stage in stages_in(name, case, request.depth, selection.settings, has_gpus)
    ]


def _jobs(
    project: Project,
    case: Case,
    request: Request,
    selection: Selection,
    stages: list[Stage],
    machine: Machine,
) -> list[list[Job]]:
    if unknown := [name for name in selection.arms if name not in case.arms]:
        raise InputError(f"{case.name} has no arm {unknown[0]}; allowed: {', '.join(case.arms)}")
    sources = Sources(project.cache, selection.offline)

    def jobs_in(stage: Stage) -> list[Job]:
        return [
            Job(case, stage.setting, arm, purpose, stage.world, overlay, machine)
            for arm in arms_of(case, stage, request.depth, selection.arms)
            for overlay in [overlay_for(case, stage.setting, arm, sources)]
            for purpose in purposes_of(arm, stage)
            if not selection.purposes or purpose in selection.purposes
        ]

    try:
        return [jobs_in(stage) for stage in stages]
    except OSError as error:
        raise InputError(f"{error.filename or project.cache}: {error.strerror}") from error


def _set_aside(runs: list[StoredRun], folder: Path) -> None:
    """Out of the report's sight, but not deleted."""
    for stored in runs:
        folder.mkdir(parents=True, exist_ok=True)
        stored.folder.rename(folder / stored.folder.name)
