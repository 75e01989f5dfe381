"""Finds where the steps of an allocator history end, and the curve of memory over one."""

from bisect import bisect_left, bisect_right
from itertools import pairwise

from stepdiff.read.snapshot.replay import Raw, Replay
from stepdiff.records.recordings.snapshot import MemoryPoint, Timeline

SLICES = 200  # of a timeline; each gives its lowest and its highest point


def step_ends(raw: Raw, replay: Replay) -> list[int]:
    """Return the tick at each step's end, from the probe's marks or else from torch's notes."""
    last = len(replay.allocated) - 1
    if marks := raw.get("stepdiff", {}).get("events_after_steps"):
        return sorted({last - after for after in marks if 0 <= after < last})
    if not replay.time_us[-1]:
        return []
    notes = [
        (note["time_us"], note["stage"])
        for note in raw.get("external_annotations", ())
        if note.get("name", "").startswith("Optimizer.step#")
    ]
    ticks = [(bisect_right(replay.time_us, time) - 1, stage) for time, stage in notes]
    ticks = [(tick, stage) for tick, stage in ticks if tick > 0]
    # One step may call several optimizers, with little between them; a forward pass is long.
    pauses = {
        tick: following - tick
        for (tick, stage), (following, _) in pairwise(ticks)
        if stage == "END"
    }
    longest = max([*pauses.values(), ticks[0][0]]) if ticks else 0
    ends = {tick for tick, pause in pauses.items() if pause * 10 > longest}
    return sorted(ends | {tick for tick, stage in ticks[-1:] if stage == "END"})


def timeline_around(tick: int, ends: list[int], replay: Replay) -> Timeline:
    bounds = [0, *ends, len(replay.allocated) - 1]
    index = bisect_left(ends, tick)
    start, end = bounds[index], bounds[index + 1]
    kept = {start, tick, end}
    width = (end - start) // SLICES + 1
    for left in range(start, end, width):
        ticks = range(left, min(left + width, end))
        kept |= {extreme(ticks, key=replay.allocated.__getitem__) for extreme in (min, max)}
    points = [
        MemoryPoint(
            round((at - start) / max(end - start, 1), 4),
            replay.allocated[at],
            max(replay.reserved[at], replay.allocated[at]),
        )
        for at in sorted(kept)
    ]
    return Timeline(index + 1 if ends else None, tuple(points))
