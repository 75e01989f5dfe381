"""The report on one or more cases: the answers first, then each case's sections."""

from collections.abc import Callable, Mapping, Sequence

from markupsafe import Markup

from stepdiff.analyze.findings import Findings
from stepdiff.records.errors import InputError
from stepdiff.report.publish import Document
from stepdiff.report.sections import (
    accuracy,
    cause,
    history,
    memory,
    overview,
    provenance,
    story,
    timing,
    upstream,
)
from stepdiff.report.sections.answer import answer
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import anchor, md, paragraphs, prose, render

SECTIONS: dict[str, tuple[str, Callable[[Findings, Sheet], Markup]]] = {
    "overview": ("", overview.overview),
    "why": ("Why", story.why),
    "timing": ("Step time", timing.timing),
    "ranks": ("Across the ranks", timing.ranks),
    "time ledger": ("Where the time goes", cause.time_ledger),
    "memory": ("Memory", memory.memory),
    "memory ledger": ("Where the memory goes", cause.memory_ledger),
    "expected bytes": ("Expected against measured bytes", memory.expected),
    "interventions": ("Interventions", cause.tested),
    "sweep": ("Across releases", history.sweep),
    "bisections": ("The commits", history.bisections),
    "accuracy": ("Accuracy", accuracy.accuracy),
    "upstream": ("Beside the upstream report", upstream.upstream),
    "runs": ("The runs", provenance.provenance),
}
_TIME = ("timing", "ranks", "time ledger")
_MEMORY = ("memory", "memory ledger", "expected bytes")
_PROOF = ("interventions", "sweep", "bisections")


def section(findings: Findings, name: str) -> Document:
    """Empty if the runs say nothing on it."""
    if name not in SECTIONS:
        raise InputError(f"there is no section {name!r}; allowed: {', '.join(SECTIONS)}")
    heading, write = SECTIONS[name]
    sheet = Sheet(findings.case.name)
    text = write(findings, sheet)
    return sheet.document(paragraphs(heading and md("### {}", heading), text) if text else Markup())


def case_heading(findings: Findings) -> Document:
    return Document(str(md("## {}", prose(findings.case.title))))


def whole_report(
    cases: Sequence[Findings],
    fallbacks: Sequence[str] = (),
    drafted: Mapping[str, Mapping[str, Document]] = {},
) -> Document:
    """`drafted` holds the sections, by case and name, that have been written already."""
    answers = [
        (prose(found.case.title), Markup(anchor(found.case.title)), answer(found))
        for found in cases
    ]
    report = Document(str(render("front", answers=answers, fallbacks=fallbacks)))
    for found in cases:
        report += case_heading(found)
        asked, other = (_TIME, _MEMORY) if found.case.question == "time" else (_MEMORY, _TIME)
        for name in ("overview", "why", *asked, *_PROOF, *other, "accuracy", "upstream", "runs"):
            report += drafted.get(found.case.name, {}).get(name) or section(found, name)
    return report + Document(str(render("words")))
