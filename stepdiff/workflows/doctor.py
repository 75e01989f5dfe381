"""Says what a run would do on this machine, and launches nothing."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from stepdiff.case import Case, Project, Request, Selection
from stepdiff.measure.checks.problem import Problem
from stepdiff.measure.checks.software import kernel_warnings
from stepdiff.measure.cluster.membership import cluster_from
from stepdiff.measure.host.machine import Machine, this_machine
from stepdiff.measure.jobs import Job
from stepdiff.measure.planning import make_plan
from stepdiff.measure.scheduling.backlog import Backlog
from stepdiff.measure.scheduling.estimate import duration_words
from stepdiff.megatron_facts.layout import BRIDGE
from stepdiff.records.errors import InputError
from stepdiff.records.run import Hardware


class StageOutlook(Struct, frozen=True):
    world: str
    setting: str
    ranks: int
    arms: list[str]
    supplied_bridge: str  # the release that overlays bring unasked, as this machine's will not do
    to_make: int
    reused: int
    estimated_s: int


class CaseOutlook(Struct, frozen=True):
    case: str
    stages: list[StageOutlook]
    problems: list[Problem]


class Outlook(Struct, frozen=True):
    hardware: Hardware
    software: dict[str, str]
    cases: list[CaseOutlook]
    problems: list[Problem]  # of the machine, whatever the case

    @property
    def refusals(self) -> list[Problem]:
        problems = [*self.problems, *(p for case in self.cases for p in case.problems)]
        return [problem for problem in problems if problem.effect == "refused"]

    @property
    def estimated_s(self) -> int:
        return sum(stage.estimated_s for case in self.cases for stage in case.stages)


def examine(
    project: Project, cases: list[Case], request: Request, selection: Selection, data: Path
) -> Outlook:
    """Plan every case. This fetches the versions, as only that shows that they can be had."""
    problems = list(kernel_warnings())
    try:
        cluster_from(os.environ)
    except InputError as error:  # all else is judged as for one machine
        problems.append(Problem(str(error), effect="refused"))
        machine = this_machine(launcher={})
    else:
        machine = this_machine()
    outlooks = [_of_case(project, case, request, selection, machine, data) for case in cases]
    return Outlook(machine.hardware, machine.software, outlooks, problems)


def _of_case(
    project: Project,
    case: Case,
    request: Request,
    selection: Selection,
    machine: Machine,
    data: Path,
) -> CaseOutlook:
    plan = make_plan(project, case, request, selection, machine)
    stages = [_of_stage(jobs, data, request.remeasure) for jobs in plan.jobs if jobs]
    return CaseOutlook(case.name, stages, plan.problems)


def _of_stage(jobs: list[Job], data: Path, remeasure: bool) -> StageOutlook:
    first = jobs[0]
    backlog = Backlog([jobs], first.case, data, remeasure)
    bridges = (job.overlay.sources.get(BRIDGE) for job in jobs)
    return StageOutlook(
        world=first.world.name,
        setting=first.setting.name,
        ranks=first.world.ranks,
        arms=list(dict.fromkeys(job.arm.name for job in jobs)),
        supplied_bridge=next((b.release for b in bridges if b and not b.requested), ""),
        to_make=len(backlog.jobs),
        reused=len(backlog.reused),
        estimated_s=round(backlog.estimated_seconds),
    )


def outlook_lines(outlook: Outlook) -> Iterator[str]:
    hardware = outlook.hardware
    gpus = (
        f"{hardware.name}, {hardware.gpu_bytes / 2**30:.0f} GiB each" if hardware.gpus else "no GPU"
    )
    yield f"Machine: {gpus}; usable cores: {hardware.cores}"
    yield "Software: " + ", ".join(f"{name} {v}" for name, v in outlook.software.items())
    yield from (f"  {problem.effect}: {problem}" for problem in outlook.problems)
    for case in outlook.cases:
        yield f"\n{case.case}"
        for stage in case.stages:
            yield from _stage_lines(stage)
        yield from (f"  {problem.effect}: {problem}" for problem in case.problems)
    if outlook.estimated_s:
        yield f"\nIn all {duration_words(outlook.estimated_s)}. That is an estimate."


def _stage_lines(stage: StageOutlook) -> Iterator[str]:
    time = f", {duration_words(stage.estimated_s)}" if stage.to_make else ""
    yield f"  world {stage.world}, setting {stage.setting}: {', '.join(stage.arms)}"
    yield f"    runs to make: {stage.to_make}{time}; reused: {stage.reused}"
    if stage.supplied_bridge:
        yield f"    with Bridge {stage.supplied_bridge}, as this machine has none that will do"
