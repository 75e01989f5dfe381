"""Memory like for like: the same rank after the same iteration.

Peaks are never reset, and optimizer state appears only in step 1, so a later reading is larger.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Literal

from msgspec import Struct

from stepdiff.analyze.sides.series import Series
from stepdiff.records.recordings.log import MemoryReading

SAME_PEAK_WITHIN = 0.02

Kind = Literal["allocated", "reserved"]
_Readings = dict[tuple[int, int], MemoryReading]  # by iteration and rank
_PEAK: dict[Kind, Callable[[MemoryReading], int]] = {
    "allocated": attrgetter("max_allocated_bytes"),
    "reserved": attrgetter("most_reserved_bytes"),
}


class MemoryDifference(Struct, frozen=True):
    a_bytes: int  # the peak
    b_bytes: int
    a: MemoryReading | None = None  # None if the peaks come from snapshots
    b: MemoryReading | None = None
    peak_of: Kind = "allocated"

    @property
    def change(self) -> float:
        return (self.b_bytes - self.a_bytes) / self.a_bytes if self.a_bytes else 0.0


def memory_difference(
    a: Sequence[Series], b: Sequence[Series], kind: Kind = "allocated"
) -> MemoryDifference | None:
    """Compare the fullest of the ranks that both sides report, at the last iteration both do.

    Where there is no such pair it takes the nearest thing; `a` and `b` then show the mismatch.
    """
    readings_a, readings_b = _readings(a, kind), _readings(b, kind)
    if not readings_a or not readings_b:
        return None
    keys_a, keys_b = set(readings_a), set(readings_b)
    if both := keys_a & keys_b:
        keys_a = keys_b = both
    else:
        for part in (0, 1):  # the same iteration matters more than the same rank
            if shared := {key[part] for key in keys_a} & {key[part] for key in keys_b}:
                keys_a = {key for key in keys_a if key[part] in shared}
                keys_b = {key for key in keys_b if key[part] in shared}
    x, y = _fullest(readings_a, keys_a, kind), _fullest(readings_b, keys_b, kind)
    return MemoryDifference(_PEAK[kind](x), _PEAK[kind](y), x, y, kind)


def by_rank(a: Sequence[Series], b: Sequence[Series]) -> dict[int, MemoryDifference]:
    """Compare each rank that both sides report, at the last iteration that both do."""
    readings_a, readings_b = _readings(a), _readings(b)
    last = _last_of_each_rank(readings_a.keys() & readings_b.keys())
    pairs = {key[1]: (readings_a[key], readings_b[key]) for key in last}
    return {
        rank: MemoryDifference(x.max_allocated_bytes, y.max_allocated_bytes, x, y)
        for rank, (x, y) in pairs.items()
    }


def last_reading(side: Sequence[Series]) -> MemoryReading | None:
    """Return the highest of the ranks' last readings."""
    readings = _readings(side)
    return _fullest(readings, set(readings), "allocated") if readings else None


def _readings(side: Sequence[Series], kind: Kind = "allocated") -> _Readings:
    """Index a side's readings. Of several runs, the one with the median allocated peak counts."""
    peak, grouped = _PEAK[kind], defaultdict(list)

    def size(line: MemoryReading) -> int:
        return line.max_allocated_bytes or line.most_reserved_bytes

    for series in side:
        lines = sorted(filter(peak, series.memory), key=peak)
        for key, line in {(line.iteration, line.rank or 0): line for line in lines}.items():
            grouped[key].append(line)
    return {key: sorted(lines, key=size)[(len(lines) - 1) // 2] for key, lines in grouped.items()}


def _last_of_each_rank(keys: set[tuple[int, int]]) -> list[tuple[int, int]]:
    last = {rank: iteration for iteration, rank in sorted(keys)}
    return [(last[rank], rank) for rank in sorted(last)]


def _fullest(readings: _Readings, keys: set[tuple[int, int]], kind: Kind) -> MemoryReading:
    return max((readings[key] for key in _last_of_each_rank(keys)), key=_PEAK[kind])
