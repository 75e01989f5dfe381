"""Reads the step lines of other trainers, whose formats are data in `logs.formats`."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache

from stepdiff.megatron_facts.logs.formats import ELAPSED, FORMATS, PASTED_TIME, LineFormat
from stepdiff.read.log.lines import STARTS, IterationLine, count, finite
from stepdiff.records.recordings.log import MemoryReading

MAX_STEPS = 500_000
MAX_CHARS = 2**16  # of one line

Step = dict[str, float]  # by the names of `logs.formats`, and `clock` and `elapsed` in seconds

# It must visibly end, or it may have been cut short. 1,812 could be either of two numbers.
_NUMBER = (
    r"(?:np\.float\d\d\(|tensor\()?"
    r"([-+]?(?:\d{1,20}(?:\.\d{1,30})?(?:e[-+]?\d{1,3})?|nan|inf))(?=[^\d.e]|\.\D)(?!,\d)"
)
_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d[,.]\d{3})")
_TIMES = {"seconds", "ms", "mean_s", "steps_per_s"}
_READINGS = _TIMES | {"lm_loss", "grad_norm"}
_pattern = cache(lambda before: re.compile(before + _NUMBER, re.IGNORECASE))


class TrainerLines:
    def __init__(self) -> None:
        self._steps: dict[str, list[Step]] = defaultdict(list)
        self.is_full = False

    def add(self, text: str) -> list[int]:
        """Read the step lines in a piece of text, and return their positions."""
        positions = []
        for form in (*FORMATS, PASTED_TIME):
            steps = self._steps[form.trainer]
            for start, end in _lines_with(form.markers, text):
                positions.append(start)
                if len(steps) >= MAX_STEPS:
                    self.is_full = True
                elif step := _read(form, text[start : min(end + 1, start + MAX_CHARS)]):
                    steps.append(step)
        return sorted(positions)

    def finish(self, may_be_a_paste: bool) -> tuple[str, list[Step]]:
        """Return the trainer with the most lines, and one entry for each of its steps."""
        form = max(FORMATS, key=lambda form: len(self._steps[form.trainer]))
        if not self._steps[form.trainer] and may_be_a_paste:
            form = PASTED_TIME
        return form.trainer, _joined(self._steps[form.trainer], form)


def _lines_with(markers: tuple[str, ...], text: str) -> list[tuple[int, int]]:
    lines = set()
    for marker in markers:
        end = 0
        while (at := text.find(marker, end)) >= 0:
            end = text.find("\n", at) % (len(text) + 1)
            lines.add((text.rfind("\n", 0, at) + 1, end))
    return sorted(lines)


def _read(form: LineFormat, line: str) -> Step | None:
    found = {name: _pattern(before).search(line) for name, before in form.fields.items()}
    step = {name: float(number[1]) for name, number in found.items() if number}
    if not _READINGS & step.keys():
        return None
    if not 0 <= step.get("iteration", 0) < 10**9:
        del step["iteration"]
    if "iteration" in step and (earlier := step.get("epoch", 0) * step.get("planned", 0)):
        step["iteration"] += earlier
        step["planned"] += earlier
    if elapsed := ELAPSED.search(line):
        days, hours, minutes, seconds = (float(part or 0) for part in elapsed.groups())
        step["elapsed"] = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    if form.timed_by_clock and (stamps := _CLOCK.findall(line)):
        with suppress(ValueError):
            step["clock"] = datetime.fromisoformat("{} {}+00:00".format(*stamps[-1])).timestamp()
    return step


def _joined(lines: list[Step], form: LineFormat) -> list[Step]:
    """Join the lines of each step. Its figures may come in several, of which only some name it."""
    numbered = [line["iteration"] for line in lines if "iteration" in line]
    redrawn = form.redrawn and len(set(numbered)) > 1  # or else it is a before and an after
    steps: list[Step] = []
    for line in lines:
        last = steps[-1] if steps else {}
        adds_to_it = last and not _READINGS & last.keys() & line.keys()
        if "iteration" not in line:
            if adds_to_it:
                last.update(line)
            elif not numbered:
                steps.append(line)
        elif line["iteration"] == last.get("iteration") and (adds_to_it or redrawn):
            fullest = max(last.get("reserved_gib", 0), line.get("reserved_gib", 0))
            last.update(line, reserved_gib=fullest)
        elif "lm_loss" in line or not {"mean_s", "steps_per_s"} & line.keys():  # no evaluation
            steps.append(line)
    return steps


def iteration_lines(steps: list[Step]) -> list[IterationLine]:
    lines = []
    for number, (step, (seconds, starts)) in enumerate(zip(steps, _times(steps), strict=True), 1):
        values = (round(finite(seconds) * 1000, 6), step.get("lm_loss"), step.get("grad_norm"))
        step_ms, loss, norm = map(finite, values)
        iteration, batch = count(step.get("iteration", number)), count(step.get("batch"))
        lines.append(IterationLine(iteration, step_ms, loss, norm, batch, 0, 0, STARTS * starts))
    return lines


def _times(steps: list[Step]) -> Iterator[tuple[float, bool]]:
    """Yield each step's seconds, and whether they include start-up.

    Where a line has only a clock, or the mean since its process began, the time is worked out from
    the line before.
    """
    last: Step = {}
    resumed_at, last_clock, time = 0.0, math.inf, (math.nan, False)
    for step in steps:
        iteration, mean = step.get("iteration", 0), step.get("mean_s", 0)
        if step == last:
            pass
        elif "seconds" in step or "ms" in step:
            time = step.get("seconds", step.get("ms", 0) / 1000), False
        else:
            goes_on = iteration > last.get("iteration", math.inf)
            goes_on &= step.get("elapsed", 0) >= last.get("elapsed", 0)
            if not goes_on and 0 < mean < math.inf:
                # `elapsed` is cut to whole seconds, so it only counts where it disagrees.
                elapsed = step.get("elapsed", mean * iteration)
                is_resumed = mean * iteration - elapsed > 1.5
                resumed_at = round(iteration - (elapsed + 0.5) / mean) if is_resumed else 0
            clock = mean * (iteration - resumed_at) or step.get("clock", math.nan)
            if rate := step.get("steps_per_s"):
                clock, mean = iteration / rate, 1 / rate
            if goes_on and clock > last_clock:
                time = (clock - last_clock) / (iteration - last["iteration"]), False
            else:
                time = mean or math.nan, bool(mean)
            last_clock = clock
        last = step
        yield time


def memory_readings(steps: list[Step]) -> Iterator[tuple[int, MemoryReading]]:
    """Yield each memory reading, with the index of its step."""
    last = MemoryReading(None, 0, 0, 0)
    for index, step in enumerate(steps):
        peak, reserved = (gib(step.get(name, 0)) for name in ("peak_gib", "reserved_gib"))
        if peak or reserved:
            iteration = count(step.get("iteration", index + 1))
            if last.iteration < iteration:  # torchtitan resets its peak
                reserved = max(reserved, last.most_reserved_bytes)
            last = MemoryReading(None, iteration, 0, peak, None, reserved or None)
            yield index, last


def gib(size: float) -> int:
    return round(size * 2**30) if 0 < size < 2**30 else 0
