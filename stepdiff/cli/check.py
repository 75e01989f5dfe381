"""stepdiff check CASE: measure what is missing, and compare the case's two sides."""

import os
from argparse import ArgumentParser, Namespace
from typing import Any

from msgspec.structs import replace

from stepdiff.case import find_project, one_case
from stepdiff.cli.options import (
    add_measuring_arguments,
    add_request_arguments,
    request_from,
    selection_from,
)
from stepdiff.cli.verdict import add_verdict_arguments, give_verdict
from stepdiff.measure.archive import pack_runs
from stepdiff.measure.cluster.membership import cluster_from
from stepdiff.workflows.measure import checked_plan, measure_plan


def add_arguments(parser: ArgumentParser) -> None:
    add_request_arguments(parser)
    add_measuring_arguments(parser)
    add_verdict_arguments(parser)


def run(arguments: Namespace) -> int:
    # Here, so that --help does not wait for numpy.
    from stepdiff.analyze.case_results.findings import Findings
    from stepdiff.analyze.comparison import Comparison
    from stepdiff.report.blocks import Bullets
    from stepdiff.report.labels import where
    from stepdiff.report.summary import summary

    project, request = find_project(), request_from(arguments)
    case = one_case(project, request, "check")
    arguments.same_numbers |= arguments.fail_over is not None
    runs = None  # a gate must not pass on recorded runs, so what is measured here is judged alone
    if request.world != "recorded":
        selection = selection_from(arguments, arguments.offline)
        selection = replace(selection, fingerprints=arguments.same_numbers)
        plan = checked_plan(project, case, request, selection)
        data = (arguments.data or project.local).resolve()
        runs = list(measure_plan(plan, case, data, request.remeasure).runs)
        if cluster_from(os.environ).node:  # node 0 has the runs, and speaks for all
            return 0
        if arguments.archive:
            pack_runs(runs, arguments.archive)
    findings = Findings(project, case, request, only=runs)
    comparison = findings.comparison_of()
    # B may fail in one world alone, as with real ranks, and that need not be the one that leads.
    statuses = [comparison.status, *(one.compare().status for one in findings.evidence)]
    worst = next((one for one in statuses if one.is_worse), comparison.status)
    answered = [*comparison.questions, worst]
    comparison = Comparison(comparison.a, comparison.b, answered, case.question)

    def blocks(public: bool) -> Any:
        if public:
            from stepdiff.report.comment import comment

            return comment(findings, comparison)
        asked = [question for question in comparison.questions if question.difference]
        sources = [f"{q.quantity}. {where(findings.source_of(q).set)}" for q in asked]
        return [*summary(comparison), Bullets(sources, "What ran where")]

    def report() -> Any:
        from stepdiff.report.investigation import whole_report

        return whole_report([findings])

    return give_verdict(arguments, case.name, comparison, blocks, report)
