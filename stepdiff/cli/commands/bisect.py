"""stepdiff bisect: find the version at which memory, time, accuracy or status changes."""

import argparse
from functools import partial
from pathlib import Path
from typing import get_args

import msgspec

from stepdiff.case import Selection, named_span
from stepdiff.case.request import MAX_ROUNDS
from stepdiff.cli import VERSION_HELP, WORLD_HELP
from stepdiff.cli.options import add_target_arguments, chosen_case
from stepdiff.cli.output import print_json, print_text
from stepdiff.records.answer import Measure
from stepdiff.records.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_target_arguments(parser)
    end = partial(add, action="append", required=True, metavar="VERSION")
    end("--good", "--baseline", dest="baseline", help=f"one end: {VERSION_HELP}")
    end("--bad", "--candidate", dest="candidate", help="the other; either may be the newer")
    add(
        "--on",
        choices=get_args(Measure),
        help="what changes; default: the case's question, or what moved most clearly",
    )
    add("--commits", action="store_true", help="walk commits even between two releases")
    add("--arm", default="", help="whose arguments and patches to run; default: the candidate's")
    add("--world", help=WORLD_HELP)
    add("--setting", default="", help="default: the world's usual one")
    add("--max-rounds", type=int, default=10, metavar="N", help="for one timing; default: 10")
    add("--data", type=Path, metavar="DIR", help="where the runs go; default: data/local")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    # Here, so that --help does not wait for numpy.
    from stepdiff.report.formats.terminal import to_terminal
    from stepdiff.report.search_answer import answer_blocks, boundary_sentence
    from stepdiff.search.bisect import Span, bisect_case
    from stepdiff.workflows.check import question_to_search

    if not 2 <= arguments.max_rounds <= MAX_ROUNDS:
        raise InputError(f"--max-rounds is {arguments.max_rounds}; allowed: 2 to {MAX_ROUNDS}")
    project, case, request = chosen_case(arguments, "bisect")
    tree, good, bad = named_span(case)
    data = (arguments.data or project.local).resolve()
    selection = Selection(tuple(filter(None, [arguments.setting])))
    span = Span(
        tree=tree,
        good=good,
        bad=bad,
        on=arguments.on or question_to_search(project, case, request, selection, data),
        arm=arguments.arm,
        setting=arguments.setting,
        commits=arguments.commits,
        max_rounds=arguments.max_rounds,
    )
    found = bisect_case(project, case, span, request, data)
    answer, boundary = found.answer, found.answer.boundary
    assert boundary
    if arguments.json:
        whole = msgspec.to_builtins(answer)
        in_short = {
            "answer": boundary_sentence(answer, boundary),
            "warnings": answer.notes,
            "diff": found.source_diff,
            "record": str(found.record),
        }
        print_json({key: whole[key] for key in _AS_RECORDED} | whole["boundary"] | in_short)
    else:
        text = to_terminal(answer_blocks(answer, found.source_diff))
        print_text(f"{text}\n\nRecorded in {found.record}")
    return 0


_AS_RECORDED = ("format", "case", "on", "metric", "runs", "setting", "world", "hardware", "date")
