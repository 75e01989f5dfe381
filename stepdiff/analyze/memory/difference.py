"""Memory like for like: the same rank after the same iteration.

Peaks are never reset, and optimizer state appears only in step 1, so a later reading is larger.
"""

from collections.abc import Sequence
from statistics import median_low

from msgspec import Struct

from stepdiff.analyze.series import Series
from stepdiff.records.log import MemoryReading

SAME_PEAK_WITHIN = 0.02

_Readings = dict[tuple[int, int], MemoryReading]  # by iteration and rank


class MemoryDifference(Struct, frozen=True):
    a_bytes: int  # peak allocated
    b_bytes: int
    a: MemoryReading | None = None  # None if the peaks come from snapshots
    b: MemoryReading | None = None

    @property
    def change(self) -> float:
        return (self.b_bytes - self.a_bytes) / self.a_bytes if self.a_bytes else 0.0


def memory_difference(a: Sequence[Series], b: Sequence[Series]) -> MemoryDifference | None:
    """Each side's fullest rank, of those that both report, at the last iteration that both do.

    Where there is no such pair it takes the nearest thing; `a` and `b` then show the mismatch.
    """
    readings_a, readings_b = _readings(a), _readings(b)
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
    x, y = _last_fullest(readings_a, keys_a), _last_fullest(readings_b, keys_b)
    return MemoryDifference(x.max_allocated_bytes, y.max_allocated_bytes, x, y)


def last_reading(side: Sequence[Series]) -> MemoryReading | None:
    """The fullest rank at the last iteration reported."""
    readings = _readings(side)
    return _last_fullest(readings, set(readings)) if readings else None


def _readings(side: Sequence[Series]) -> _Readings:
    """Of several runs, the reading with the median peak."""
    grouped: dict[tuple[int, int], dict[int, MemoryReading]] = {}
    peaks: dict[tuple[int, int], list[int]] = {}
    for series in side:
        for reading in series.memory:
            key = (reading.iteration, reading.rank or 0)
            grouped.setdefault(key, {})[reading.max_allocated_bytes] = reading
            peaks.setdefault(key, []).append(reading.max_allocated_bytes)
    return {key: grouped[key][median_low(values)] for key, values in peaks.items()}


def _last_fullest(readings: _Readings, keys: set[tuple[int, int]]) -> MemoryReading:
    return max(
        (readings[key] for key in sorted(keys)),
        key=lambda reading: (reading.iteration, reading.max_allocated_bytes),
    )
