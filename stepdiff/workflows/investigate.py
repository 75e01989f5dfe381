"""Measures the requested cases and writes the report. The notebooks are a thin layer over this."""

from functools import cached_property
from pathlib import Path

from stepdiff.analyze.case_results.clearest import leading_with_the_clearest
from stepdiff.analyze.case_results.findings import Findings
from stepdiff.case import Project, Request
from stepdiff.records.errors import InputError
from stepdiff.report.blocks import Block, Paragraph, under
from stepdiff.report.document import Document
from stepdiff.report.outline.report import Notices, section_alone, whole_report
from stepdiff.report.publish import MARKDOWN, publish
from stepdiff.report.text import prose
from stepdiff.workflows.cases import cases_of, refuse_alike_sides


class Investigation:
    def __init__(self, project: Project, request: Request) -> None:
        self.project = project
        self.request = request
        self.cases, self._opening = cases_of(project, request)
        self.notices = Notices()

    def measure(self) -> None:
        """Makes the runs that this machine still lacks, and looks for the causes that are open."""
        # These need the `run` extra.
        from stepdiff.measure.progress import say
        from stepdiff.workflows.auto_explain import explain_if_open
        from stepdiff.workflows.measure import Measured, measure_case, notices_of, plan_case

        request = self.request
        refuse_alike_sides(self.cases[0])
        for line in self._opening:
            say(line)
        moved = request.version or request.bridge_version
        if request.world != "recorded" and (moved or request.world != "auto"):
            for case in self.cases[1:]:  # so that a later case is refused before any has run
                plan_case(self.project, case, request)
        measured = [measure_case(self.project, case, request) for case in self.cases]
        urgent = notices_of([Measured(fallback=one.fallback) for one in measured])
        others = [notice for notice in notices_of(measured) if notice not in urgent]
        for case, one in zip(self.cases, measured, strict=True):
            case = leading_with_the_clearest(self.project, case, request, one.runs)
            others += explain_if_open(self.project, case, request, one.runs)
        self.notices = Notices(urgent, others)
        vars(self).pop("findings", None)

    @cached_property
    def findings(self) -> list[Findings]:
        cases = (leading_with_the_clearest(self.project, c, self.request) for c in self.cases)
        return [Findings(self.project, case, self.request) for case in cases]

    def section(self, name: str) -> Document:
        """Return one section of the report, for every case."""
        blocks: list[Block] = []
        for found in self.findings:
            blocks += under(2, prose(found.case.title), section_alone(found, name))
        return Document(blocks or [Paragraph("The runs at hand say nothing on this.")])

    def report(self) -> Document:
        if not any(found.has_run_a_side for found in self.findings):
            names = ", ".join(case.name for case in self.cases)
            is_recorded = self.request.world == "recorded"
            remedy = " Choose another world, to measure it." if is_recorded else ""
            raise InputError(
                f"no stored run is of {names} with these versions and arguments, so the report is"
                f" left as it was.{remedy}"
            )
        files = sorted(self.project.pages.glob(f"*/{MARKDOWN}"))
        pages = {file.relative_to(self.project.root).as_posix(): file for file in files}
        return whole_report(self.findings, self.notices, pages)


def report_folder(project: Project, request: Request) -> Path:
    """Return where a report goes unasked. That on a script must replace none on cases."""
    return project.root / "report" if request.script else project.root


def investigate(project: Project, request: Request, output: Path | None = None) -> Document:
    """All that run_all.ipynb does, without Jupyter."""
    investigation = Investigation(project, request)
    investigation.measure()
    report = investigation.report()
    publish(report, output or report_folder(project, request))
    return report
