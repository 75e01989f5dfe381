"""Where two sides' numbers first differ: the figure along the model, and the ledger."""

import math
from collections.abc import Sequence

from stepdiff.analyze.accuracy.numbers import LedgerRow, Numbers
from stepdiff.analyze.accuracy.question import AccuracyQuestion
from stepdiff.report.blocks import Blocks, Table
from stepdiff.report.labels import Label
from stepdiff.report.text import code, site

ROWS_BEFORE, ROWS_AFTER = 3, 4


def along_the_model(asked: AccuracyQuestion, b: Label, where: str) -> Blocks:
    # Here, so that a verdict in a terminal does not wait for matplotlib.
    from stepdiff.report.charts.numbers import numbers_chart

    if (numbers := asked.numbers) and numbers.ledger:
        title = next(asked.verdict_on_numbers()).rstrip(".").partition(" (step ")[0]
        first = _first_row(numbers) if numbers.first_difference else None
        yield numbers_chart(numbers.ledger, first, b, title, f"{_moment(numbers)}. {where}")


def ledger(asked: AccuracyQuestion) -> Blocks:
    """Yield the ledger's rows around the first that differs. report.html has all its rows."""
    numbers = asked.numbers
    if not (numbers and (first := _first_row(numbers))):
        return
    at = numbers.ledger.index(first)
    table = ledger_of_numbers(
        numbers, numbers.ledger[max(0, at - ROWS_BEFORE) : at + 1 + ROWS_AFTER], first
    )
    table.whole = lambda: ledger_of_numbers(numbers, numbers.ledger, first)
    yield table


def _first_row(numbers: Numbers) -> LedgerRow | None:
    shown = numbers.shown
    own = (
        row
        for row in numbers.ledger
        if shown and (row.phase, row.module) == (shown.phase, shown.place.call.module)
    )
    return next(own, None) if numbers.first_inexact else None


def _moment(numbers: Numbers) -> str:
    assert numbers.shown
    step, microbatch = numbers.shown.place.call[:2]
    return f"Step {step}, microbatch {microbatch}, rank {numbers.shown.rank}"


def ledger_of_numbers(numbers: Numbers, rows: Sequence[LedgerRow], first: LedgerRow) -> Table:
    def cells(row: LedgerRow) -> list[object]:
        is_blamed = row is first and numbers.first_difference
        remark = "first" if is_blamed else "" if row.inputs_agree else "inputs differ"
        module = code(row.module) or "the model"
        figures = _relative(row.relative), _relative(row.floor)
        return [module, row.phase, row.tensor, *figures, remark, site(row.site)]

    header = ["Module", "Phase", "Tensor", "Relative difference", "Rounding", "", "Source"]
    title = f"Where the numbers differ ({_moment(numbers).lower()})"
    return Table(header, list(map(cells, rows)), title)


def _relative(value: float) -> str:
    """Write every figure in one notation, so that a column can be compared and sorted."""
    return "\N{INFINITY}" if math.isinf(value) else f"{value:.1e}" if value > 0 else "0"
