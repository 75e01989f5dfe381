"""stepdiff doctor: say what `stepdiff run` would do here, and what stands in its way."""

import argparse
from collections.abc import Iterator

import msgspec

from stepdiff.case import find_project, requested_cases
from stepdiff.cli.options import request_from, selection_from
from stepdiff.cli.output import print_json, print_text
from stepdiff.cli.run import add_arguments as add_run_arguments
from stepdiff.measure.scheduling.estimate import duration_words
from stepdiff.records.errors import InputError
from stepdiff.workflows.doctor import Outlook, StageOutlook, examine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)  # so that any `run` command line can be asked about as it is


def run(arguments: argparse.Namespace) -> int:
    project, request = find_project(), request_from(arguments)
    selection = selection_from(arguments, arguments.offline)
    data = (arguments.data or project.local).resolve()
    outlook = examine(project, requested_cases(project, request), request, selection, data)
    if arguments.json:
        totals = {"can_run": not outlook.refusals, "estimated_s": outlook.estimated_s}
        print_json(totals | msgspec.structs.asdict(outlook))
    else:
        print_text("\n".join(_lines(outlook)))
    if outlook.refusals:
        raise InputError(str(outlook.refusals[0]))
    return 0


def _lines(outlook: Outlook) -> Iterator[str]:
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
    time = f", {duration_words(stage.estimated_s)}" * bool(stage.to_make)
    yield f"  world {stage.world}, setting {stage.setting}: {', '.join(stage.arms)}"
    yield f"    runs to make: {stage.to_make}{time}; reused: {stage.reused}"
    if stage.supplied_bridge:
        yield f"    with Bridge {stage.supplied_bridge}, as this machine has none that will do"
