"""Puts the time ledger's suspects into sentences, and says if the step times disagree.

The summary names the first suspect if B is slower, and what got faster if B is faster. Unless B is
slower, it also names a function whose cost is over 2% of the step.
"""

from collections.abc import Iterator

from stepdiff.analyze.metric import Direction
from stepdiff.analyze.time.difference import SAME_WITHIN
from stepdiff.analyze.time.ledger import TimeLedger, TimeRow
from stepdiff.analyze.units import Scale

_CLOCK = {
    "none": "shows no difference",
    "down": "shows a shorter step",
    "up": "shows a longer step",
}


def named_despite_the_clock(ledger: TimeLedger, sign: int = 1) -> list[TimeRow]:
    """Return the sites whose change alone is large enough to make the step times differ."""
    rows = ledger.suspects(sign)
    return [row for row in rows if abs(row.cost_ms) > SAME_WITHIN * ledger.whole_a]


def blame(
    ledger: TimeLedger,
    direction: Direction | None,
    interval: tuple[float, float] | None,
    scale: Scale,
) -> Iterator[str]:
    """Name the sites that changed most. `direction` and `interval` are those of the step time."""

    def cost(row: TimeRow) -> str:
        more, share = "more" if row.cost_ms > 0 else "less", abs(row.cost_ms) / ledger.whole_a
        if scale.baseline:
            return f"{share:.1%} of a step {more}"
        return f"{scale(abs(row.cost_ms))} {more}, {share:.1%} of a step"

    net = sum(row.cost_ms for sign in (1, -1) for row in ledger.suspects(sign)) / ledger.whole_a
    # Profiles alone have no clock, and the unchanged code is a surer guide than their length.
    leaning = direction or ("down" if (net or ledger.gap) < 0 else "up")
    dearer = ledger.suspects() if leaning == "up" else named_despite_the_clock(ledger)
    cheaper = ledger.suspects(-1) if leaning == "down" else named_despite_the_clock(ledger, -1)
    if leaning == "up" and dearer:
        yield f"First suspect for time: {dearer[0].site}."
        yield f"Against the code that did not change, it takes {cost(dearer[0])}."
    elif leaning == "up" and direction:
        yield "No one function clearly takes more time in the profiles."
    elif cheaper and (leaning == "down" or net < 0):
        yield f"What got faster most is {cheaper[0].site}: it takes {cost(cheaper[0])}."
        if dearer:
            yield f"In return, {dearer[0].site} takes {cost(dearer[0])}."
    elif dearer:
        yield (
            f"But {dearer[0].site} clearly takes {cost(dearer[0])}, against the code that did not"
            " change."
        )
        if cheaper:
            yield f"In return, {cheaper[0].site} takes {cost(cheaper[0])}."
    is_outside = interval and not interval[0] <= net <= interval[1]
    agrees = direction == ("up" if net > 0 else "down")
    if abs(net) > SAME_WITHIN and is_outside and not agrees:
        clock = _CLOCK.get(direction or "", "allows no such change")
        yield (
            f"The profiles and the clock disagree: the functions that clearly changed add up to"
            f" {net:+.1%} of a step, but the clock {clock}. The clock is the judge of the total."
        )
