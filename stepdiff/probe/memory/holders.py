"""Chooses when to ask who holds the tensors: at the last step's peak, and as the last two end.

A peak is known only once it has passed. So one step shows at which visit to which code it falls,
and the next is walked there.
"""

import gc
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from stepdiff.probe.memory.walk import Walk

Rose = Callable[[Hashable, int], None]  # takes the code after which memory rose, and the bytes
HIGHER = 1.01  # than the last walk, for another at a place that was not foreseen
SPARE_WALKS = 3


class Holders:
    def __init__(self, history: Any, steps: int) -> None:
        self.history, self.steps = history, steps
        self.peak_step = steps  # the first in which a peak is walked
        self.walks: dict[str, dict[str, Any]] = {}
        self._visits: Counter[Hashable] = Counter()
        self._highest = 0
        self._place: tuple[Hashable, int] | None = None
        self._walks_peaks = False
        self._walked_at, self._spare_walks = 0, SPARE_WALKS

    def first_step_ended(self) -> None:
        self._visits.clear()
        self._highest = 0

    def rose(self, code: Hashable, allocated: int) -> None:
        self._visits[code] += 1
        place = (code, self._visits[code])
        if not self._walks_peaks:
            if allocated >= self._highest:
                self._highest, self._place = allocated, place
        elif place == self._place and allocated >= self._walked_at:
            self._walk_at_peak(allocated)
        elif self._spare_walks and allocated >= max(self._highest, self._walked_at * HIGHER):
            self._spare_walks -= 1
            self._walk_at_peak(allocated)

    def step_ended(self, step: int) -> None:
        self._visits.clear()
        self._walks_peaks = self.peak_step <= step + 1 <= self.steps
        if step >= self.steps - 1:
            self._walk("before" if step < self.steps else "after")

    def _walk_at_peak(self, allocated: int) -> None:
        self._walked_at = allocated
        self._walk("peak")

    def _walk(self, name: str) -> None:
        collecting = gc.isenabled()
        gc.disable()  # a collection would free tensors sooner than the program does
        try:
            walk, events = Walk(self.history.address_of), self.history.count_events()
            self.walks[name] = {"events": events, "paths": walk.run(), "cut": walk.was_cut_short}
        except Exception as error:  # any object at all can be met, and the run is good without it
            self.walks[name] = {"error": type(error).__name__}
        finally:
            if collecting:
                gc.enable()
