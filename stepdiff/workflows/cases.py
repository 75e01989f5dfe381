"""Finds the project and the cases that a request is about, be it by name or by a script."""

from collections.abc import Iterator
from pathlib import Path

from stepdiff.case import Case, Project, Request, find_project, requested_cases
from stepdiff.case.model import FULL
from stepdiff.case.project import SCRATCH, scratch_project
from stepdiff.case.trees import PresetOf, preset_on_disk
from stepdiff.case.versions import folder_of, is_bare
from stepdiff.records.errors import InputError
from stepdiff.records.tree import Tree


def project_of(request: Request, start: Path | None = None) -> Project:
    return scratch_project(start) if request.script else find_project(start)


def cases_of(
    project: Project, request: Request, on: str = "", offline: bool = False
) -> tuple[list[Case], list[str]]:
    """Return the cases, and the lines that say what a script's case will run."""
    preset_of = preset_on_disk if request.world == "recorded" else _fetching(project, offline)
    if not request.script:
        return requested_cases(project, request, preset_of), []
    if request.world == "recorded":
        raise InputError("a script has no recorded runs; leave out the world, to measure it")
    # These need the `run` extra.
    from stepdiff.measure.sources.fetch import Sources
    from stepdiff.workflows.new.script_case import script_case

    case, notes = script_case(project, request, on, Sources(project.cache, offline), preset_of)
    return [case], [*_in_words(case, request), *(f"check: {note}" for note in notes)]


def refuse_alike_sides(case: Case) -> None:
    a, b = case.baseline, case.candidate
    if case.command and not case.named and (a.args, a.env) == (b.args, b.env):
        raise InputError(
            "nothing to compare: name two versions, as in --baseline .@HEAD~1 --candidate . for"
            " your own edits, 0.16.0 for Megatron, or NAME==1.2.3 for a package"
        )


def _fetching(project: Project, offline: bool) -> PresetOf:
    def preset_of(version: str) -> Tree | None:
        if (folder := folder_of(version)) and not is_bare(folder):
            return preset_on_disk(version)
        from stepdiff.measure.sources.fetch import Sources

        return Sources(project.cache, offline).preset_of(version)

    return preset_of


def _in_words(case: Case, request: Request) -> Iterator[str]:
    from stepdiff.measure.host.machine import this_machine
    from stepdiff.records.wording import counted

    full, small = case.settings[FULL], case.settings.get("cpu")
    whose = "each side's own " if full.script_tree else ""
    size = f"{counted(full.ranks, 'rank')}, {full.steps} steps a run"
    world = request.world
    if small and (world == "cpu" or (world == "auto" and not this_machine().hardware.gpus)):
        size = "with no GPU. Memory and work are the full model's; time and numbers a small one's"
    yield f"running {whose}{Path(full.script_path).name}, {size}. Runs are kept in {SCRATCH}/."
    a, b = (
        " and ".join(map(arm.version_of, arm.versions)) or "as installed"
        for arm in (case.baseline, case.candidate)
    )
    yield f"version: {b}" if a == b else f"baseline: {a}; candidate: {b}"
