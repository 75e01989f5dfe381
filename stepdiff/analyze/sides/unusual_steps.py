"""The lines of a log whose time says nothing about the training's speed."""

import numpy as np
from numpy.typing import NDArray

from stepdiff.records.recordings.log import Ints, Log

_EVERY_STEP = 0, 2**31 - 1
_PYTORCH = "use_pytorch_profiler"


def is_usual(log: Log, iterations: Ints) -> NDArray[np.bool_]:
    """Return, for each timed iteration, whether its line is free of skipped and profiled steps."""
    usual = ~np.isin(iterations, log.skipped_at)
    for first, last in _profiled_steps(log):
        # A line's time is the mean since the line before, so the next line has a part of the last.
        covering = iterations[iterations >= last][:1]
        usual &= (iterations < first) | (iterations > max([last, *covering.tolist()]))
    return usual


def has_unusual_steps(log: Log) -> bool:
    return bool(log.skipped_at or _profiled_steps(log))


def _profiled_steps(log: Log) -> list[tuple[int, int]]:
    """Return the first and the last iteration of each stretch that a profiler slowed."""
    arguments = log.arguments
    if arguments.get("record_memory_history") == "True":
        return [_EVERY_STEP]
    if arguments.get("profile") != "True":
        return []
    start, end = (arguments.get(f"profile_step_{edge}", "") for edge in ("start", "end"))
    if not all(number.isdecimal() and len(number) < 10 for number in (start, end)):
        return [_EVERY_STEP]
    # The profiler warms up in the step before, and writes its trace in the step after. PyTorch's
    # counts its steps from the start of the process, which may have resumed a training.
    resumed_at = [first - 1 for first in log.starts if arguments.get(_PYTORCH) == "True"]
    return [(at + int(start) - 1, at + int(end) + 1) for at in {0, *resumed_at}]
