"""stepdiff history: follow a range of versions, and find every one at which a metric jumps."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import get_args

from stepdiff.case import named_span
from stepdiff.cli import VERSION_HELP, WORLD_HELP
from stepdiff.cli.options import add_target_arguments, chosen_case
from stepdiff.cli.output import print_json, print_note, print_text
from stepdiff.cli.verdict import percentage
from stepdiff.records.answer import Measure
from stepdiff.records.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add, repeated = parser.add_argument, partial(parser.add_argument, action="append")
    add_target_arguments(parser)
    repeated("--from", dest="baseline", required=True, metavar="VERSION", help=VERSION_HELP)
    repeated("--to", dest="candidate", required=True, metavar="VERSION", help="a later one")
    repeated(
        "--on",
        dest="questions",
        default=[],
        choices=(*get_args(Measure), "collectives"),
        help="may be repeated; default: memory, work and collectives, which repeat exactly",
    )
    add("--every", type=int, metavar="N", help="first measure every Nth commit; default: 1 to 32")
    repeated("--accept", default=[], metavar="COMMIT", help="never fail on its jump; is remembered")
    add("--fail-over", type=percentage, metavar="5%", help="exit with 1 if a larger rise stands")
    add("--arm", default="", help="whose arguments and patches to run; default: the candidate's")
    add("--world", help=WORLD_HELP)
    add("--setting", default="", help="default: the world's usual one")
    add("--remeasure", action="store_true", help="set this machine's finished runs aside first")
    add("--data", type=Path, metavar="DIR", help="where the runs go; default: data/local")
    add("--report", type=Path, metavar="DIR", help="also write the digest there, with its charts")
    add("--json", action="store_true", help="print one JSON object")


def run(arguments: Namespace) -> int:
    # Here, so that --help does not wait for numpy.
    from stepdiff.analyze.gate import history_gate
    from stepdiff.report.formats.json import history_json
    from stepdiff.report.formats.terminal import to_terminal
    from stepdiff.report.sections.digest import digest
    from stepdiff.search.history.follow import Range, follow_history

    if arguments.report:  # before any run, in case its packages are missing
        from stepdiff.report.history_frames import history_report
        from stepdiff.report.publish import publish
    if arguments.every is not None and arguments.every < 1:
        raise InputError(f"--every is {arguments.every}; allowed: 1 or more")
    project, case, request = chosen_case(arguments, "history")
    tree, first, last = named_span(case)
    asked = Range(
        tree=tree,
        first=first,
        last=last,
        questions=tuple(arguments.questions),
        arm=arguments.arm,
        setting=arguments.setting,
        spacing=arguments.every,
        accept=tuple(arguments.accept),
    )
    data = (arguments.data or project.local).resolve()
    timeline, record = follow_history(project, case, asked, request, data)
    failures = [] if arguments.fail_over is None else history_gate(timeline, arguments.fail_over)
    if arguments.report:
        print_note(publish(history_report(timeline), arguments.report))
    if arguments.json:
        print_json(history_json(timeline) | {"failures": failures, "record": str(record)})
    else:
        print_text(f"{to_terminal(digest(timeline))}\n\nRecorded in {record}")
    if failures:
        print_note(f"fails: {'; '.join(failures)}. To keep a rise, give --accept with its commit.")
    return 1 if failures else 0
