"""The sequential test, which decides when a noisy metric has had rounds enough.

Every look at the rounds is a chance of a false alarm. So the interval of rounds that go on until
there is a verdict is taken at a lower risk, which keeps all looks together within RISK.
benchmarks/false_alarms.py checks that.
"""

from collections.abc import Callable

from stepdiff.analyze.metric import Metric

RISK = 0.05  # that an interval misses the truth
FEWEST_ROUNDS = 3
USUAL_ROUNDS = 5
_RISK_AT_USUAL_ROUNDS = 0.015


def risk_of_look(rounds: int) -> float:
    """Return the risk for an interval after this many open-ended rounds.

    Most is spent where most cases stop. Earlier looks get little, so only a large change ends them.
    """
    ratio = rounds / USUAL_ROUNDS
    return _RISK_AT_USUAL_ROUNDS * min(ratio**4, ratio**-1.5)


def is_decided(metric: Metric, threshold: float | None = None) -> bool:
    """Return whether the metric has a verdict, or with a threshold, lies clear of that change."""
    if threshold is None:
        return metric.direction != "unsure"
    low, high = metric.bounds
    return not low <= threshold <= high


def until_decided(
    measure: Callable[[int], Metric | None],
    most_rounds: int,
    threshold: float | None = None,
    first_rounds: int = FEWEST_ROUNDS,
) -> Metric | None:
    """Add a round at a time until the metric is decided, and return the last one measured.

    `measure(n)` returns the metric after at least n rounds, whose runs must be marked `open_ended`.
    It returns None to give up, as when a run fails or the time is spent.
    """
    last = None
    for rounds in range(min(first_rounds, most_rounds), most_rounds + 1):
        if (metric := measure(rounds)) is None:
            break
        last = metric
        if is_decided(metric, threshold):
            break
    return last
