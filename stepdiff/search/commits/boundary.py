"""The decisions of a bisection, apart from all measuring: where to look, and when to stop."""

import re
from collections.abc import Callable
from itertools import pairwise

from stepdiff.analyze.time.difference import Gap, TimeDifference
from stepdiff.records.bisection import Likeness
from stepdiff.records.run import Status

MOST_TRIES_AMONG_SKIPPED = 8
FIRST_ROUNDS = 2  # the fewest that give an interval
FIRST_ROUNDS_OF_ENDS = 3  # every later decision rests on this gap


def find_boundary(
    count: int, side_of: Callable[[int], Likeness], first: int = 0
) -> tuple[int, int]:
    """The last good and first bad of `count` versions, of which 0 is good and the last is bad.

    They are neighbours unless what lies between them had to be skipped. `first` is tried first.
    """
    good, bad = 0, count - 1
    skipped: list[int] = []
    tries_among_skipped = 0
    while True:
        known = [good, *sorted(index for index in skipped if good < index < bad), bad]
        stretches = [(low, high) for low, high in pairwise(known) if high - low > 1]
        # A broken stretch may be long, so find where it begins and ends before looking inside.
        at_the_edges = [(low, high) for low, high in stretches if low == good or high == bad]
        if not at_the_edges:
            tries_among_skipped += 1
            if not stretches or tries_among_skipped > MOST_TRIES_AMONG_SKIPPED:
                return good, bad
        low, high = max(at_the_edges or stretches, key=lambda ends: ends[1] - ends[0])
        index, first = first if low < first < high else (low + high) // 2, 0
        match side_of(index):
            case "good":
                good = index
            case "bad":
                bad = index
            case "skipped":
                skipped.append(index)


def nearer_end(change: float, gap: float) -> Likeness:
    """Both are relative to the good end, and `gap` is the bad end's."""
    return "bad" if change / gap > 0.5 else "good"


def judged(difference: TimeDifference, ends: TimeDifference | None) -> Gap:
    """By the estimator that decided between the ends: medians are blind to seldom slow steps.
    Without `ends`, this is their own difference."""
    return difference.means if (ends or difference).decided_by == "mean" else difference.medians


def is_decided(difference: TimeDifference, ends: TimeDifference | None) -> bool:
    """Whether the interval is clear of halfway between the ends."""
    if (interval := judged(difference, ends).change_interval) is None:
        return False
    if ends is None and difference.verdict in ("same", "unsure"):
        return difference.verdict == "same"
    return not interval[0] <= (ends or difference).deciding.change / 2 <= interval[1]


def time_until_decided(
    timed_for: Callable[[int], TimeDifference | None], ends: TimeDifference | None, most_rounds: int
) -> TimeDifference | None:
    """Adds one round at a time. None if the version gives no step times."""
    first = FIRST_ROUNDS_OF_ENDS if ends is None else FIRST_ROUNDS
    difference = None
    for rounds in range(min(first, most_rounds), most_rounds + 1):
        difference = timed_for(rounds)
        if difference is None or is_decided(difference, ends):
            break
    return difference


def failure_kind(status: Status, error: str) -> tuple[str, str]:
    """Equal for two runs that ended the same way, whatever their sizes, ranks and addresses."""
    return status, re.sub(r"0x[0-9a-f]+|\d+", "0", error) if status == Status.CRASHED else ""
