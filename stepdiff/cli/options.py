"""The options that say what to measure, which several commands share."""

import argparse
import os
from pathlib import Path
from typing import get_args

from stepdiff.case import Case, Project, Request, Selection, find_project, parse_request
from stepdiff.case.request import TIMING_MINUTES
from stepdiff.cli import VERSION_HELP, WORLD_HELP
from stepdiff.cli.output import print_note
from stepdiff.records.errors import InputError
from stepdiff.records.questions import FLOOR
from stepdiff.records.run import Purpose
from stepdiff.workflows.cases import cases_of, project_of, refuse_alike_sides


def add_target_arguments(parser: argparse.ArgumentParser) -> None:
    what = "a launch script, a Python script, -- COMMAND..., or a case of this project"
    parser.add_argument("cases", nargs="*", metavar="SCRIPT|CASE", help=what)
    parser.set_defaults(command=[])  # the words after `--`, which `main` sets apart


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_target_arguments(parser)
    add("--baseline", action="append", metavar="VERSION", help=f"{VERSION_HELP}; one for each tree")
    add("--candidate", action="append", metavar="VERSION", help="likewise")
    add("--version", action="append", help="likewise, for every arm")
    add("--bridge-version", metavar="VERSION", help="default: the installed Megatron-Bridge")
    add("--world", help=WORLD_HELP)
    add("--depth", help="quick (the default), or full for every arm and sweep")
    add("--setting", action="append", default=[], help="only this setting; may be repeated")
    add("--arm", action="append", default=[], help="only this arm; may be repeated")
    add("--purpose", action="append", default=[], choices=get_args(Purpose), help="likewise")


def add_measuring_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rounds", metavar="N", help="timing rounds; default: each case's own number")
    add("--timing-minutes", metavar="M", help="without a number of rounds, add more; default: 3")
    add("--remeasure", action="store_true", help="set this machine's finished runs aside first")
    add("--offline", action="store_true", help="use only what `stepdiff prepare` has cached")
    add("--data", type=Path, metavar="DIR", help="where the runs go; default: data/local")
    add("--archive", type=Path, metavar="FILE.tar.gz", help="also pack them, for `stepdiff keep`")


def chosen_cases(arguments: argparse.Namespace) -> tuple[Project, list[Case], Request]:
    """Return the cases that the command line names, or else the case of its script."""
    project, cases, request, opening = _chosen(arguments)
    for line in opening:
        print_note(line)
    return project, cases, request


def chosen_case(
    arguments: argparse.Namespace, command: str, has_two_sides: bool = True
) -> tuple[Project, Case, Request]:
    """Return the one case that a command is about, say what it runs, and begin the progress bar."""
    project, (case, *others), request, opening = _chosen(arguments)
    if others:
        raise InputError(f"{command} takes one case; allowed: {', '.join(project.case_names)}")
    if has_two_sides:
        refuse_alike_sides(case)
    for line in opening:
        print_note(line)
    if request.world != "recorded":
        from stepdiff.measure.progress import one_bar

        arguments.cleanup.enter_context(one_bar(also_in_a_log=bool(case.command)))
    return project, case, request


def selection_from(arguments: argparse.Namespace, offline: bool = False) -> Selection:
    """Fingerprints come with the runs that they are judged by."""
    purposes = (*arguments.purpose, *(FLOOR if "fingerprints" in arguments.purpose else ()))
    return Selection(tuple(arguments.setting), tuple(arguments.arm), purposes, offline)


def _chosen(arguments: argparse.Namespace) -> tuple[Project, list[Case], Request, list[str]]:
    given = vars(arguments)
    parameters = {name: given.get(name) for name in Request.__struct_fields__}
    if arguments.command or _is_a_script(arguments.cases):
        parameters |= {"cases": (), "script": [*arguments.cases, *arguments.command]}
        if not given.get("on"):  # the other questions take their time too
            parameters["timing_minutes"] = given.get("timing_minutes") or TIMING_MINUTES / 2
    request = parse_request(**parameters)
    project = project_of(request)
    cases, opening = cases_of(project, request, given.get("on") or "", given.get("offline", False))
    return project, cases, request, opening


def _is_a_script(words: list[str]) -> bool:
    """A case goes before a file of its name. Outside a project, any word has to be a script."""
    try:
        names = find_project().case_names
    except InputError:
        return bool(words)
    return any(
        word not in names and (os.path.isfile(word) or "/" in word or word.endswith((".py", ".sh")))  # noqa: PTH113
        for word in words[:1]
    )
