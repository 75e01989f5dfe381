"""How `compare` and `check` give their answer: its form, its report and its gate."""

import math
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from stepdiff.cli.output import print_json, print_text
from stepdiff.records.errors import InputError

if TYPE_CHECKING:  # --help must not wait for numpy
    from stepdiff.analyze.comparison import Comparison
    from stepdiff.report.blocks import Block
    from stepdiff.report.document import Document


def add_verdict_arguments(parser: ArgumentParser) -> None:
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


def give_verdict(
    arguments: Namespace,
    subject: str,
    comparison: "Comparison",
    blocks: Callable[[bool], Iterable["Block"]],
    report: Callable[[], "Document"],
) -> int:
    """`blocks` is told whether they are for the public. Returns the exit status."""
    from stepdiff.report.formats.json import to_json
    from stepdiff.report.formats.markdown import to_markdown
    from stepdiff.report.formats.terminal import to_terminal

    limit = arguments.fail_over
    failures = [] if limit is None else comparison.gate_failures(limit)
    if limit is not None and not (failures or any(q.direction for q in comparison.questions)):
        raise InputError(f"{subject}: --fail-over needs step times or memory on both sides")
    if arguments.report:
        from stepdiff.report.publish import publish

        print(f"stepdiff: {publish(report(), arguments.report)}", file=sys.stderr)
    if arguments.json:
        gate = None if limit is None else {"limit": limit, "failures": failures}
        print_json({**to_json(comparison), "gate": gate})
    else:
        print_text((to_markdown if arguments.markdown else to_terminal)(blocks(arguments.markdown)))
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
