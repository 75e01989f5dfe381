"""Any ledger as a table."""

from collections.abc import Mapping
from functools import partial

from stepdiff.analyze.ledger import REMAINDER, Column, Ledger, Row
from stepdiff.analyze.question import Question
from stepdiff.analyze.units import Unit
from stepdiff.report.blocks import Block, Code, Paragraph, Table
from stepdiff.report.text import code, joined, shorten, site, strong, words

NOTABLE = 0.05  # of the gap: a smaller row is no suspect
ROWS_ON_A_PAGE, CALLERS, FRAMES = 60, 3, 14


def ledger_table(
    question: Question,
    count: int,
    confirmed: Mapping[str, str] = {},
    full_paths: bool = False,
    details: bool = True,
) -> Table:
    """`confirmed` has sites, each with the intervention that shows it."""
    ledger = question.ledger
    assert ledger
    rows, unit = ledger.largest(count), unit_of(question)
    columns = [column for column in ledger.columns if details and column.kind != "code"]
    rest = "all other functions" if ledger.row_is == "function" else "all the rest"

    def standing(row: Row) -> object:
        is_blamed = question.direction in (None, "up") and 0 < NOTABLE * ledger.gap <= row.delta
        if row.noise or not (is_blamed and row.site.is_code):
            return "noise" * row.noise
        return strong("confirmed") if row.site in confirmed else "suspect"

    def line(row: Row) -> list[object]:
        name = code(row.site) if full_paths else site(row.site)
        cells = (_cell(row, column, unit) for column in columns)
        name_or_rest = rest if row.site == REMAINDER else name
        return [name_or_rest, unit.show(row.delta, True), *cells, standing(row)]

    def whole() -> Table:
        table = ledger_table(question, ROWS_ON_A_PAGE, confirmed)
        opened = partial(_opened, ledger, unit, confirmed)
        table.opens, table.whole = list(map(opened, ledger.largest(ROWS_ON_A_PAGE))), None
        return table

    total = f"{unit.show(ledger.gap, True)}{f' of {unit.whole}' * bool(unit.whole)}"
    return Table(
        [ledger.row_is.capitalize(), "Change", *(column.title for column in columns), "Standing"],
        list(map(line, rows)),
        title=f"{question.quantity} by {ledger.row_is}, adding up to {total}",
        names_last=True,
        whole=whole,
    )


def unit_of(question: Question) -> Unit:
    rows = question.ledger.rows if question.ledger else []
    return question.scale.unit_for(max((abs(row.delta) for row in rows), default=0))


def calls(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")


def _cell(row: Row, column: Column, unit: Unit) -> object:
    if row.site == REMAINDER:
        return ""
    value = getattr(row, column.field)
    if column.kind == "code":
        return joined(
            code(shorten(name, 80)) for name in ([value] if isinstance(value, str) else value)
        )
    return calls(value) if column.kind == "count" else unit.show(value, column.kind == "change")


def _opened(ledger: Ledger, unit: Unit, confirmed: Mapping[str, str], row: Row) -> list[Block]:
    if row.site == REMAINDER:
        return []
    named = {c.title: _cell(row, c, unit) for c in ledger.columns if c.kind == "code"}
    named["Confirmed by"] = confirmed.get(row.site, "")
    facts = [code(row.site), *(words("{}: {}", *fact) for fact in named.items() if fact[1])]
    blocks: list[Block] = [Paragraph(joined(facts, ". "))]
    for path, a, b in ledger.callers.get(row.site, [])[:CALLERS]:
        if len(path) > 1:
            amounts = f"{unit.show(b - a, True)} ({unit.show(a)} to {unit.show(b)})"
            blocks.append(Paragraph(f"{amounts}, called through:"))
            blocks.append(Code("\n".join(shorten(frame, 200) for frame in path[-FRAMES:])))
    return blocks
