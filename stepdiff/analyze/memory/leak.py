"""Finds leaks: memory that stays allocated between steps, and grows from one to the next."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from stepdiff.analyze.memory.holders import growing
from stepdiff.analyze.sides.side import Side
from stepdiff.records.recordings.log import MemoryReading
from stepdiff.records.recordings.snapshot import Snapshot

LEAKS_BEYOND = 0.005  # a leak adds this share of the first reading, over the steps that were seen
MOST_FALLS = 0.2  # in a leak, at most this share of the readings fall

Curve = Sequence[tuple[int, int]]  # of one rank: a step, and the bytes allocated after it


class Growth(NamedTuple):
    """How one rank's memory grew over the steps that were seen, without one-off rises."""

    bytes_a_step: float  # 0 unless it leaks
    first: tuple[int, int]
    last: tuple[int, int]
    steady_rate: float  # in bytes a step, even if that is too little to be called a leak
    holder: str = ""  # the path that gains most of it

    @property
    def share(self) -> float:
        return self.last[1] / self.first[1] - 1

    def __str__(self) -> str:
        where = f", mostly in `{self.holder}`" if self.holder else ""
        return (
            f"what stays allocated between steps grows steadily, by {self.share:.1%} from"
            f" step {self.first[0]} to step {self.last[0]}{where}"
        )


def growth(curves: Iterable[Curve]) -> Growth | None:
    """Return the growth of the rank that leaks most, or None if none has readings enough."""
    return max(
        map(_growth, curves),
        key=lambda one: (one.bytes_a_step, one.last[0], one.steady_rate),
        default=None,
    )


def curves_in_log(readings: Iterable[MemoryReading]) -> Iterator[Curve]:
    """Return each rank's curve. It takes four readings, as three could be two one-off rises."""
    ranks = defaultdict(list)
    for line in readings:
        if line.allocated_bytes:
            ranks[line.rank].append((line.iteration, line.allocated_bytes))
    return (curve for curve in ranks.values() if len(curve) > 3)


def curves_in_snapshots(snapshots: Iterable[Snapshot]) -> Iterator[Curve]:
    return _step_by_step(snapshot.after_steps_bytes for snapshot in snapshots)


def growth_of(side: Side) -> Growth | None:
    """Return the side's growth, by its logs, the probe's counters and the snapshots that were read.

    Of our own runs only the longest count, as growth that soon ends is no leak.
    """
    counted = [one for one in side.series if one.memory]
    own = (one.run for one in counted if one.run and one.run.purpose in ("timing", "snapshot"))
    by_step = [*_step_by_step(rank.allocated_by_step for run in own for rank in run.per_rank)]
    steps = max(map(len, by_step), default=0)
    by_step += curves_in_snapshots(side.snapshots.values())
    curves = [
        *(curve for one in counted for curve in curves_in_log(one.log.memory)),
        *(curve for curve in by_step if len(curve) >= steps),
    ]
    found = growth(curves)
    paths = [pair for snapshot in side.snapshots.values() for pair in growing(snapshot)]
    path, size = max(paths, key=lambda pair: pair[1], default=("", 0))
    return found._replace(holder=path) if found and 2 * size > found.bytes_a_step > 0 else found


def _step_by_step(sizes: Iterable[Sequence[int]]) -> Iterator[Curve]:
    return (list(enumerate(steps, 1)) for steps in sizes if len(steps) > 2 and all(steps))


def _steady_rate(curve: Curve) -> float:
    """Return the growth a step in the run's slowest third, since a leak grows in all three."""
    marks = [curve[at] for at in sorted({(len(curve) - 1) * third // 3 for third in range(4)})]
    return min((y - x) / (later - step) for (step, x), (later, y) in pairwise(marks))


def _growth(curve: Curve) -> Growth:
    rate = _steady_rate(curve)
    falls = sum(y < x for (_, x), (_, y) in pairwise(curve))
    first, last = curve[0], curve[-1]
    leaks = rate * (last[0] - first[0]) > LEAKS_BEYOND * first[1]
    return Growth(
        rate if leaks and falls <= MOST_FALLS * len(curve) else 0, first, last, max(rate, 0)
    )
