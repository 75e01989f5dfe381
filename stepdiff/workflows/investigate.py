"""Measures the requested cases and writes the report. The notebooks are a thin layer over this."""

from functools import cached_property
from pathlib import Path

from msgspec import Struct

from stepdiff.analyze.findings import Findings
from stepdiff.case import Project, Request, requested_cases
from stepdiff.report.investigation import case_heading, section, whole_report
from stepdiff.report.publish import Document, publish
from stepdiff.workflows.measure import measure_case, plan_case


class Drafts(Struct):
    """The work done so far. It can be handed from one process to the next."""

    fallbacks: list[str] = []  # why a live world could not run
    sections: dict[str, dict[str, Document]] = {}  # by case and name


class Investigation:
    def __init__(self, project: Project, request: Request, drafts: Drafts | None = None) -> None:
        self.project = project
        self.request = request
        self.cases = requested_cases(project, request)
        self.drafts = drafts or Drafts()

    def measure(self) -> None:
        """Makes the runs that this machine still lacks."""
        request = self.request
        moved = request.version or request.bridge_version
        if request.world != "recorded" and (moved or request.world != "auto"):
            for case in self.cases[1:]:  # so that a later case is refused before any has run
                plan_case(self.project, case, request)
        fallbacks = [measure_case(self.project, case, request).fallback for case in self.cases]
        self.drafts = Drafts(list(dict.fromkeys(filter(None, fallbacks))))
        vars(self).pop("findings", None)

    @cached_property
    def findings(self) -> list[Findings]:
        return [Findings(self.project, case, self.request) for case in self.cases]

    def section(self, name: str) -> Document:
        """For every case. The report will use it as it is here."""
        shown = Document()
        for found in self.findings:
            written = section(found, name)
            self.drafts.sections.setdefault(found.case.name, {})[name] = written
            if written.markdown:
                shown += case_heading(found) + written
        return shown if shown.markdown else Document("The runs at hand say nothing on this.")

    def report(self) -> Document:
        return whole_report(self.findings, self.drafts.fallbacks, self.drafts.sections)


def investigate(project: Project, request: Request, output: Path | None = None) -> Document:
    """All that run_all.ipynb does, without Jupyter."""
    investigation = Investigation(project, request)
    investigation.measure()
    report = investigation.report()
    publish(report, output or project.root)
    return report
