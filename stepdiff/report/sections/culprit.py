"""What `stepdiff explain` found for a case: its headline, unless the case tells its own."""

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.culprits import StoredCulprit
from stepdiff.records.culprit import patch_beside
from stepdiff.report.blocks import Blocks, Code, Fold, Paragraph
from stepdiff.report.commands import apply_command
from stepdiff.report.culprit import culprit_blocks
from stepdiff.report.text import prose


def of_the_gap(findings: Findings) -> StoredCulprit | None:
    """Of the case's question, or of a candidate that does not run."""
    named = (one for one in findings.culprits if one.culprit.names_something)
    return next(
        (one for one in named if one.culprit.on in (findings.case.question, "status")), None
    )


def shown(findings: Findings, stored: StoredCulprit, with_verdict: bool) -> Blocks:
    if with_verdict:
        yield Paragraph(prose(stored.culprit.verdict))
    *answer, small_print = culprit_blocks(stored.culprit)
    yield from answer
    if stored.culprit.diff:
        case, patch = findings.case, patch_beside(stored.record)
        yield Code(apply_command(case, [patch], case.candidate.version), "sh")
    yield small_print


def folded(findings: Findings, but: StoredCulprit | None) -> Blocks:
    """The best answer to each question, other than the headline's."""
    seen = {but.culprit.on} if but else set()
    for stored in findings.culprits:
        if (found := stored.culprit).names_something and found.on not in seen:
            seen.add(found.on)
            title = f"What stepdiff explain finds by itself, on {found.on}"
            yield Fold(title, list(shown(findings, stored, with_verdict=True)))
