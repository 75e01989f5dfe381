"""A case as a comment for an upstream issue."""

from dataclasses import replace

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.interventions import added_patches, confirmed_sites, fixes
from stepdiff.analyze.settings.difference import WITH_DEFAULTS
from stepdiff.report import summary
from stepdiff.report.blocks import Blocks, Bullets, Paragraph
from stepdiff.report.labels import place
from stepdiff.report.ledger_table import ledger_table
from stepdiff.report.public import public_caveat, public_row
from stepdiff.report.sections.answer import answer
from stepdiff.report.sections.explanation import written
from stepdiff.report.sections.fix import effect_in_words
from stepdiff.report.text import code, joined, link, prose, words

LEDGER_ROWS, CONFIG_ROWS = 2, 4


def comment(findings: Findings, comparison: Comparison) -> Blocks:
    yield from answer(findings, written(findings))
    table = summary.readings(comparison, lambda asked: place(findings.source_of(asked).set))
    yield replace(table, rows=[row for row in table.rows if row[-1]], note="")  # one a question
    for lead in findings.answering()[:1]:
        if (asked := lead.ask()).direction == "up" and asked.ledger:
            yield ledger_table(asked, LEDGER_ROWS, confirmed_sites(lead), details=False)
        for fix in fixes(lead)[:1]:
            names = joined(code(patch.stem) for patch in added_patches(lead, fix.arm))
            yield Paragraph(words("{} {}.", effect_in_words(lead, fix), names))
    chosen = (row for row in comparison.config or () if row.origin not in WITH_DEFAULTS)
    if rows := list(map(public_row, chosen)):
        changes = [words("{} ({} to {})", *summary.config_line(row)) for row in rows[:CONFIG_ROWS]]
        more = f", and {len(rows) - CONFIG_ROWS} more" * (len(rows) > CONFIG_ROWS)
        yield Paragraph(words("The sides differ in {}{}.", joined(changes), more))
    if known := [link(prose(one.cause.title), one.cause.url) for one in comparison.known_causes]:
        yield Paragraph(words("Known causes that match: {}.", joined(known, "; ")))
    yield Bullets([public_caveat(one) for one in comparison.caveats if not one.routine], "Doubts")
