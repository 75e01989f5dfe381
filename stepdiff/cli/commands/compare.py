"""stepdiff compare A B"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from stepdiff.cli.verdict import add_verdict_arguments, give_verdict


def add_arguments(parser: ArgumentParser) -> None:
    kinds = "a log, trace, snapshot or launch script, or a folder of them"
    parser.add_argument("a", metavar="A", type=Path, help=f"the baseline: {kinds}")
    parser.add_argument("b", metavar="B", type=Path, help="the candidate, likewise")
    add_verdict_arguments(parser)


def run(arguments: Namespace) -> int:
    # Imported here, so that --help does not wait for numpy, whose BLAS threads would only idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from stepdiff.report.outline.layout import outline
    from stepdiff.report.outline.subject import Subject
    from stepdiff.workflows.compare import compare

    comparison = compare(arguments.a, arguments.b)

    def blocks(public: bool) -> Any:
        return outline(Subject(comparison, "comment" if public else "summary"))

    def report() -> Any:
        from stepdiff.report.outline.report import comparison_report

        return comparison_report(comparison)

    subject = f"{arguments.a} and {arguments.b}"
    return give_verdict(arguments, subject, comparison, blocks, report)
