"""stepdiff check CASE: measure what is missing, and compare the case's two sides."""

from argparse import ArgumentParser, Namespace
from typing import Any

from stepdiff.case import find_project, one_case
from stepdiff.cli.options import (
    add_measuring_arguments,
    add_request_arguments,
    request_from,
    selection_from,
)
from stepdiff.cli.verdict import add_verdict_arguments, give_verdict


def add_arguments(parser: ArgumentParser) -> None:
    add_request_arguments(parser)
    add_measuring_arguments(parser)
    add_verdict_arguments(parser)


def run(arguments: Namespace) -> int:
    # Here, so that --help does not wait for numpy.
    from stepdiff.report.outline.case import CaseSubject
    from stepdiff.report.outline.layout import outline
    from stepdiff.workflows.check import check

    project, request = find_project(), request_from(arguments)
    case = one_case(project, request, "check")
    arguments.same_numbers |= arguments.fail_over is not None  # the gate asks every question
    gate = arguments.fail_over, arguments.same_numbers
    selection = selection_from(arguments, arguments.offline)
    data = (arguments.data or project.local).resolve()
    if not (checked := check(project, case, request, selection, data, arguments.archive, *gate)):
        return 0
    findings, comparison = checked

    def blocks(public: bool) -> Any:
        return outline(CaseSubject(findings, comparison, "comment" if public else "summary"))

    def report() -> Any:
        from stepdiff.report.outline.report import whole_report

        return whole_report([findings])

    return give_verdict(arguments, case.name, comparison, blocks, report)
