"""A case in five minutes."""

from collections.abc import Iterator
from dataclasses import replace

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.interventions import fixes
from stepdiff.analyze.memory.question import MemoryQuestion
from stepdiff.analyze.units import Share
from stepdiff.case.load import CONTROL
from stepdiff.report import summary
from stepdiff.report.blocks import Block, Blocks, Bullets, Code, Figure, Fold, Paragraph, under
from stepdiff.report.charts.time import changes_chart
from stepdiff.report.charts.waterfall import row_name
from stepdiff.report.commands import report_command
from stepdiff.report.labels import label, place, where
from stepdiff.report.ledger_table import ledger_table
from stepdiff.report.public import public_caveat
from stepdiff.report.sections import accuracy, numbers
from stepdiff.report.sections.cause import pair_in
from stepdiff.report.sections.explanation import Written, passages
from stepdiff.report.sections.fix import patches
from stepdiff.report.sections.holders import holders
from stepdiff.report.sections.ledgers import memory_over_a_step
from stepdiff.report.sections.memory import peaks
from stepdiff.report.sections.upstream import quoted_change, side_by_side
from stepdiff.report.text import Text, link, prose, words

LEDGER_ROWS, CONFIG_ROWS = 5, 8


def brief(findings: Findings, told: list[Written]) -> Blocks:
    """All that follows the answer."""
    lead, comparison = next(iter(findings.answering()), None), findings.compare()

    def part(name: str) -> list[Block]:
        own = [one for one in told[1:] if one.passage.part == name]
        return list(passages(own, None if name == "more" else lead))  # far from the lead's figure

    if upstream := findings.case.upstream:
        source = link(prose(upstream.name), upstream.url)
        yield Paragraph(words("Reported in {}. {}", source, prose(upstream.summary)))
    if lead:
        if figure := _FIGURES[findings.case.question](findings, lead):
            yield replace(figure, name=f"{findings.file_prefix}-answer")
        yield from under(3, "Reported and measured", side_by_side(findings))
        yield from under(3, "Why", part("why") or _largest_rows(findings, lead))
        yield from under(3, "The fix", [*patches(lead), *part("fix")])
    if comparison:
        yield from under(3, "Time, memory and accuracy", _compared(findings, comparison))
    unknown = Bullets(list(_unknown(findings, comparison)))
    yield from under(3, "What is still unknown", [*part("unknown"), unknown])
    if more := part("more"):
        yield Fold("More findings", more)
    yield Paragraph("To measure this again, as faithfully as your machine allows:")
    yield Code(report_command(findings.case, findings.request), "sh")


def _time_figure(findings: Findings, runs: Evidence) -> Figure:
    """Show the reported gap beside ours, what the best fix does, and where the time goes."""
    best = [fix.arm for fix in fixes(runs)[:1]]
    arms = (arm for arm in (runs.candidate, CONTROL, *best) if arm in runs.case.arms)
    changes = {arm: attempt(runs.time_change, arm, runs.baseline) for arm in arms}
    rows = [(label(findings, runs, arm), change) for arm, change in changes.items() if change]
    title, quoted = next(runs.ask().verdict()).rstrip("."), None
    if (reported := quoted_change(findings, "median_ms")) is not None:
        quoted = f"{runs.title(runs.candidate)} as reported upstream (quoted)", reported
    for ends in filter(None, map(changes.get, best)):
        if ends.verdict == "faster":
            title += f". Patched, it takes {abs(ends.value)} less than {runs.title(runs.baseline)}"
    return changes_chart(rows, quoted, _parts_of_the_gap(runs), title, where(runs.set))


def _parts_of_the_gap(runs: Evidence) -> list[tuple[str, Share]]:
    """Return the ledger's largest rows as shares of the baseline's step, if the step got longer."""
    ledger = attempt(runs.time_ledger) if runs.ask().direction == "up" else None
    if not ledger:
        return []
    return [
        (row_name(row), Share(row.delta / ledger.whole_a)) for row in ledger.largest(LEDGER_ROWS)
    ]


def _memory_figure(findings: Findings, runs: Evidence) -> Figure:
    fixed = [
        (label(findings, runs, fix.arm), ledger.b.snapshot)
        for fix in fixes(runs)[:1]
        if (ledger := attempt(runs.memory_ledger, b=fix.arm))
    ]
    drawn = memory_over_a_step(runs.compare().memory, pair_in(findings, runs, "memory"), fixed)
    return next((one for one in drawn if isinstance(one, Figure)), None) or peaks(findings, runs)


_FIGURES = {"time": _time_figure, "memory": _memory_figure, "accuracy": accuracy.figure}


def _largest_rows(findings: Findings, runs: Evidence) -> list[Block]:
    asked = runs.ask()
    if asked.name == "accuracy":
        return [*numbers.ledger(runs.accuracy()), *accuracy.other_arms(runs)]
    if asked.direction != "up" or not asked.ledger:
        return []
    confirmed = pair_in(findings, runs, asked.name).confirmed
    held = holders(asked, LEDGER_ROWS) if isinstance(asked, MemoryQuestion) else ()
    return [replace(ledger_table(asked, LEDGER_ROWS, confirmed), whole=None), *held]


def _compared(findings: Findings, comparison: Comparison) -> Blocks:
    yield summary.readings(comparison, lambda asked: place(findings.source_of(asked).set))
    if comparison.accuracy.numbers and findings.case.question != "accuracy":
        yield Paragraph(prose(" ".join(comparison.accuracy.verdict_on_numbers())))
    yield from summary.config(comparison, CONFIG_ROWS)
    yield summary.known_causes(comparison)


def _unknown(findings: Findings, comparison: Comparison | None) -> Iterator[Text | str]:
    for question in comparison.questions[1:] if comparison else ():
        if not question.difference:
            yield f"{question.quantity} was not compared."
    caveats = comparison.caveats if comparison else []
    yield from (public_caveat(caveat) for caveat in caveats if not caveat.routine)
    failed = [claim for claim in findings.explanation.claims if claim.state == "no longer holds"]
    for claim in failed:
        yield words("These runs contradict the case's claim: {}", prose(claim.statement))
    if not any(
        runs.set.world.devices == "each" and runs.set.world.peers == "real"
        for runs in findings.evidence
    ):
        yield "Nothing here ran with a GPU for each rank."
