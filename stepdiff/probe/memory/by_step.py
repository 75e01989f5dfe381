"""Reads the allocator's counters as each step ends, which shows memory that keeps growing."""

import torch

from stepdiff.probe.hooks.optimizer_calls import optimizer_calls
from stepdiff.probe.hooks.steps import Steps
from stepdiff.probe.plan import Plan

_COUNTERS = {
    "allocated_by_step": "allocated_bytes.all.current",
    "peak_by_step": "allocated_bytes.all.peak",
    "reserved_by_step": "reserved_bytes.all.current",
}


class MemoryByStep:
    def __init__(self, steps: Steps, plan: Plan) -> None:
        # Without a GPU only a snapshot's run has counters, and a profile would show the reading.
        has_counters = plan.devices != "none" or plan.purpose == "snapshot"
        self._is_on = has_counters and plan.purpose != "profile"
        self._readings: dict[int, list[int]] = {}
        if self._is_on:  # step 1 ends with whichever optimizer turns out to be its last
            optimizer_calls().after.append(lambda _: self.note(1) if steps.count == 1 else None)

    def note(self, step: int) -> None:
        if self._is_on:
            stats = torch.cuda.memory_stats()
            self._readings[step] = [stats.get(name, 0) for name in _COUNTERS.values()]

    def columns(self) -> dict[str, list[int]]:
        """Return each counter's readings, from step 1 up to the first step that has none."""
        rows: list[list[int]] = []
        while any(row := self._readings.get(len(rows) + 1, [])):
            rows.append(row)
        return dict(zip(_COUNTERS, map(list, zip(*rows, strict=True)), strict=False))
