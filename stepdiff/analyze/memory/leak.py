"""Memory that stays allocated between steps, and grows from one to the next."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from stepdiff.records.log import MemoryReading
from stepdiff.records.snapshot import Snapshot

LEAKS_BEYOND = 0.005  # of what was allocated at first, over all the steps that were seen
MOST_FALLS = 0.2  # of the readings, in a leak

Curve = Sequence[tuple[int, int]]  # of one rank: a step, and the bytes allocated after it


class Growth(NamedTuple):
    """Over the steps that were seen. A one-off allocation does not count."""

    bytes_a_step: float  # 0 unless it leaks
    first: tuple[int, int]
    last: tuple[int, int]

    @property
    def share(self) -> float:
        return self.last[1] / self.first[1] - 1

    def __str__(self) -> str:
        return (
            f"what stays allocated between steps grows steadily, by {self.share:.1%} from"
            f" step {self.first[0]} to step {self.last[0]}"
        )


def growth(curves: Iterable[Curve]) -> Growth | None:
    """That of the rank that leaks most. None if no rank has readings enough to tell."""
    return max(map(_growth, curves), key=lambda one: (one.bytes_a_step, one.last[0]), default=None)


def curves_in_log(readings: Iterable[MemoryReading]) -> Iterator[Curve]:
    """Readings can lie far apart, so three of them could be two one-off allocations."""
    ranks = defaultdict(list)
    for line in readings:
        if line.allocated_bytes:
            ranks[line.rank].append((line.iteration, line.allocated_bytes))
    return (curve for curve in ranks.values() if len(curve) > 3)


def curves_in_snapshots(snapshots: Iterable[Snapshot]) -> Iterator[Curve]:
    sizes = (snapshot.after_steps_bytes for snapshot in snapshots)
    return (list(enumerate(steps, 1)) for steps in sizes if len(steps) > 2 and all(steps))


def _growth(curve: Curve) -> Growth:
    """A leak grows in every third of the run."""
    marks = [curve[at] for at in sorted({(len(curve) - 1) * third // 3 for third in range(4)})]
    rate = min((y - x) / (later - step) for (step, x), (later, y) in pairwise(marks))
    falls = sum(y < x for (_, x), (_, y) in pairwise(curve))
    first, last = curve[0], curve[-1]
    leaks = rate * (last[0] - first[0]) > LEAKS_BEYOND * first[1]
    return Growth(rate if leaks and falls <= MOST_FALLS * len(curve) else 0, first, last)
