"""Finds the training steps of any script, from the calls of its optimizers."""

import time
from collections.abc import Callable
from itertools import pairwise

from torch.optim import Optimizer

from stepdiff.probe.hooks.optimizer_calls import optimizer_calls


class Steps:
    """Counts steps. Megatron calls several optimizers in a row, and together they make one step.

    Which of them comes last is known only after step 1, so `ended` is first called for step 2. If a
    later optimizer steps twice while the first rests, the first was only a warm-up.
    """

    def __init__(self, updating: Callable[[int], None], ended: Callable[[int], None]) -> None:
        self.updating = updating
        self.ended = ended
        self.optimizers: list[Optimizer] = []
        self.count = 0
        self._last: Optimizer | None = None
        self._in_this_step: list[Optimizer] = []
        self._last_end = 0.0
        self._depth = 0  # an optimizer may step another, or its own base class
        self._ends: dict[int, float] = {}
        optimizer_calls().before.append(self._before)
        optimizer_calls().after.append(self._after)

    @property
    def durations_ms(self) -> list[float]:
        return [round((end - start) * 1e3, 3) for start, end in pairwise(self._ends.values())]

    def _before(self, optimizer: Optimizer) -> None:
        self._depth += 1
        if self._depth > 1:
            return
        if optimizer in self._in_this_step[1:]:
            self.optimizers = self._in_this_step[self._in_this_step.index(optimizer) :]
            self._last = self.optimizers[-1]
            self._ends[self.count] = self._last_end
        elif optimizer not in self.optimizers:
            self.optimizers.append(optimizer)
        if optimizer is self.optimizers[0]:
            self._in_this_step = []
            self.count += 1
            self.updating(self.count)
        self._in_this_step.append(optimizer)

    def _after(self, optimizer: Optimizer) -> None:
        self._depth -= 1
        if self._depth:
            return
        self._last_end = time.perf_counter()
        if self.count == 1:
            self._last = optimizer
        if optimizer is self._last:
            self._ends[self.count] = self._last_end
            if self.count > 1:
                self.ended(self.count)
