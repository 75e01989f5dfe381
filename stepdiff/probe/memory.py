"""Records who allocates what, from the start of the process, as a PyTorch allocator snapshot."""

import gc
import pickle
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from stepdiff.probe.plan import Plan


class CudaHistory:
    """The caching allocator's own record."""

    def start(self) -> None:
        # Not until the script starts CUDA: it may yet choose devices or allocator options.
        torch.cuda._lazy_call(
            lambda: torch.cuda.memory._record_memory_history(context="alloc", stacks="python")
        )

    def count_events(self) -> int:
        stats = torch.cuda.memory_stats()
        return stats.get("allocation.all.allocated", 0) + stats.get("allocation.all.freed", 0)

    def snapshot(self) -> dict[str, Any]:
        return torch.cuda.memory._snapshot()


class MemoryRecorder:
    def __init__(self, plan: Plan) -> None:
        self.history: Any = CudaHistory()
        if plan.devices == "none":
            from stepdiff.probe.memory_on_cpu import CpuHistory

            self.history = CpuHistory(plan)
        # Steps are marked by counts of events, which need no clock and allocate nothing.
        self.optimizer_ends: list[int] = []
        self.step_ends: list[int] = []

    def start(self) -> None:
        self.history.start()
        register_optimizer_step_post_hook(
            lambda *_: self.optimizer_ends.append(self.history.count_events())
        )

    def step_ended(self, step: int) -> None:
        if step == 2 and self.optimizer_ends:
            # Step 1 took half of the optimizer calls, the last of which may not be noted yet.
            self.step_ends.append(self.optimizer_ends[(len(self.optimizer_ends) - 1) // 2])
        self.step_ends.append(self.history.count_events())

    def save(self, folder: Path, rank: int) -> None:
        gc.disable()  # a collection would free tensors between the count and the snapshot
        try:
            events, snapshot = self.history.count_events(), self.history.snapshot()
        finally:
            gc.enable()
        marks = [events - end for end in self.step_ends]
        snapshot.setdefault("stepdiff", {})["events_after_steps"] = marks
        with (folder / f"snapshot.rank{rank}.pickle").open("wb") as file:
            pickle.dump(snapshot, file, protocol=4)
