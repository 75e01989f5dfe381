"""What changed across a bisection's boundary, and which function is to blame."""

from collections.abc import Sequence

from msgspec import Struct

from stepdiff.analyze.accuracy.question import AccuracyQuestion
from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.ledger import REMAINDER, Ledger
from stepdiff.analyze.status.question import status_of
from stepdiff.records.bisection import Measure, Row
from stepdiff.records.run import Status

MOST_ESTIMATED_ROWS = 12


class Blame(Struct, frozen=True):
    change: float | None = None
    interval: tuple[float, float] | None = None
    ledger: Sequence[Row] = ()
    sites: Sequence[str] = ()  # the blamed one, then the next best places to look for the edit
    warnings: Sequence[str] = ()
    numbers: Sequence[str] = ()


def blame(boundary: Comparison, on: Measure) -> Blame:
    question = boundary.ask(on)
    if question is boundary.status:
        return Blame(sites=question.blamed())
    if question is boundary.accuracy:
        return _of_numbers(boundary.accuracy)
    statuses = map(status_of, (boundary.a, boundary.b))
    why = next((status for status in statuses if status != Status.OK), "a run recorded nothing")
    warnings = (
        list(question.ledger.warnings) if question.ledger else [f"There is no ledger: {why}."]
    )
    if not question.difference:
        return Blame(sites=boundary.status.blamed(), warnings=warnings)
    if question.interval and question.direction in ("none", "unsure"):
        warnings.insert(
            0,
            "Timed against each other, the two sides of the boundary do not differ for sure, so"
            " noise may have misled the search.",
        )
    change = float(question.change)
    rows = _rows(question.ledger, change) if question.ledger else []
    return Blame(change, question.interval, rows, list(map(str, question.blamed())), warnings)


def _of_numbers(asked: AccuracyQuestion) -> Blame:
    warnings = [caveat.text for caveat in asked.caveats()]
    if asked.answer != "differs":
        warnings.insert(
            0,
            "Set against each other, the two sides of the boundary do not differ for sure. The"
            " difference from the good end may have built up over several versions.",
        )
    change = float(asked.change) if asked.answer == "differs" else None
    sites = list(map(str, asked.blamed()))
    return Blame(change, sites=sites, warnings=warnings, numbers=list(asked.verdict()))


def _rows(ledger: Ledger, change: float) -> list[Row]:
    rows = ledger.rows if ledger.is_exact else ledger.largest(MOST_ESTIMATED_ROWS)
    deltas = {str(row.site): row.delta for row in rows}
    if REMAINDER in deltas:  # the change is a mean of ratios, and the rows have to add up to it
        deltas[REMAINDER] += change * ledger.whole_a - ledger.gap
    ordered = sorted(deltas.items(), key=lambda item: -item[1])
    return [Row(site, delta, delta / ledger.whole_a) for site, delta in ordered]
