"""stepdiff compare A B"""

import math
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from stepdiff.records.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    kinds = "a log, trace, snapshot or launch script, or a folder of them"
    parser.add_argument("a", metavar="A", type=Path, help=f"the baseline: {kinds}")
    parser.add_argument("b", metavar="B", type=Path, help="the candidate, likewise")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print one JSON object")
    form.add_argument(
        "--markdown",
        action="store_true",
        help="print a short text for a public issue, with no paths or host names",
    )
    parser.add_argument(
        "--report", type=Path, metavar="DIR", help="also write the full report, with figures, there"
    )
    parser.add_argument(
        "--fail-over",
        type=_percentage,
        metavar="5%",
        help="exit with 1 if B takes more than this much more time or peak memory, or fails",
    )


def run(arguments: Namespace) -> int:
    # Imported here, so that --help does not wait for numpy, whose BLAS threads would only idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from stepdiff.analyze.comparison import gate_failures
    from stepdiff.cli.output import print_json, print_text
    from stepdiff.report.compare_json import comparison_json
    from stepdiff.report.compare_markdown import comparison_markdown
    from stepdiff.report.compare_text import comparison_text
    from stepdiff.workflows.compare import compare, write_report

    comparison = compare(arguments.a, arguments.b)
    limit = arguments.fail_over
    failures = [] if limit is None else gate_failures(comparison, limit)
    if limit is not None and not (failures or comparison.time or comparison.memory):
        raise InputError(
            f"{arguments.a} and {arguments.b}: --fail-over needs step times or memory on both sides"
        )
    if arguments.report:
        write_report(comparison, arguments.report)
        print(f"stepdiff: wrote {arguments.report / 'report.html'}", file=sys.stderr)
    if arguments.json:
        gate = None if limit is None else {"limit": limit, "failures": failures}
        print_json({**comparison_json(comparison), "gate": gate})
    else:
        print_text((comparison_markdown if arguments.markdown else comparison_text)(comparison))
    if failures:
        print(f"stepdiff: fails at {limit * 100:g}%: {'; '.join(failures)}", file=sys.stderr)
    return 1 if failures else 0


def _percentage(text: str) -> float:
    try:
        percent = float(text.strip().removesuffix("%"))
    except ValueError:
        percent = math.nan
    if not 0 <= percent < math.inf:
        raise ArgumentTypeError(f"{text!r} is not a percentage such as 5%")
    if 0 < percent < 1 and "%" not in text:
        raise ArgumentTypeError(f"{text} could mean {percent:g}% or {percent * 100:g}%: write one")
    return percent / 100
