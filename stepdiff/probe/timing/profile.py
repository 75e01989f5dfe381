"""Profiles the last steps of a run, and measures what the profiler adds to each call."""

import gzip
import json
import shutil
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, record_function

from stepdiff.probe.plan import Plan
from stepdiff.probe.timing.garbage import mark_collections
from stepdiff.probe.timing.store_barrier import wait_for_every_rank

PROFILED_STEPS = 3
CALLS_PER_BATCH = 200
BATCHES = 7
# Not for ever: another rank may need a collective of this one to end its step.
START_PATIENCE = timedelta(seconds=30)


def first_profiled_step(plan: Plan) -> int:
    before = plan.steps - PROFILED_STEPS
    before = min(before, 3) if plan.is_long else before
    return max(before, 2) + 1  # step 2 is the first whose end is seen


class ProfileRecorder:
    def __init__(self, plan: Plan) -> None:
        self.last_step = plan.steps
        self.first_step = first_profiled_step(plan)
        self.is_long = plan.is_long
        self.on_gpu = plan.devices != "none"
        self.has_peers = plan.peers == "real"
        self.profiler: Any = None
        self.marker: Any = None
        self.call_costs: dict[str, float] = {}
        self.preempted_ns = 0

    def start(self) -> None:
        if self.first_step > self.last_step:
            raise ValueError(f"a profile needs at least {self.first_step} steps")

    def go_past(self, capture_step: int) -> int:
        """Profile only steps that come after the graphs' capture, and return the last step."""
        if capture_step >= self.first_step:
            self.first_step = capture_step + 1
            self.last_step = max(self.last_step, capture_step + PROFILED_STEPS)
        return self.last_step

    def step_ended(self, step: int) -> None:
        # The wait for a core is read inside the marker, so that it never exceeds the step.
        if self.marker is not None:
            self.preempted_ns += _preempted_ns()
            self.marker.__exit__(None, None, None)
            self.marker = None
        if step + 1 == self.first_step:
            self._start_profiler()
            if self.has_peers and dist.is_initialized():
                # Or the first collective would hold the wait for the slowest profiler to start.
                wait_for_every_rank("profiling", START_PATIENCE)
        if self.first_step <= step + 1 <= self.last_step:
            self.marker = record_function(f"ProfilerStep#{step + 1}")
            self.marker.__enter__()
            self.preempted_ns -= _preempted_ns()

    def save(self, folder: Path, rank: int) -> None:
        self.profiler.add_metadata_json("stepdiff_call_costs", json.dumps(self.call_costs))
        self.profiler.add_metadata_json("stepdiff_preempted_ns", str(self.preempted_ns))
        self.profiler.stop()
        plain = folder / f"trace.rank{rank}.json"
        self.profiler.export_chrome_trace(str(plain))
        # torch's own compression is at level 9, which takes several times as long.
        with plain.open("rb") as source, gzip.open(f"{plain}.gz", "wb", compresslevel=1) as target:
            shutil.copyfileobj(source, target, 2**20)
        plain.unlink()

    def _start_profiler(self) -> None:
        activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if self.on_gpu else [])]
        self.profiler = profile(activities=activities, with_stack=True)
        plain = _time_calls(self.on_gpu)
        self.profiler.start()
        if self.is_long:
            mark_collections()
        profiled = _time_calls(self.on_gpu)  # ahead of the first marker, so no step counts these
        added = {kind: max(profiled[kind] - plain[kind], 0.0) for kind in plain}
        # An operator is reached through a builtin, and a launch through an operator.
        self.call_costs = {
            "python": added["python"],
            "builtin": added["builtin"],
            "operator": max(added["operator"] - added["builtin"], 0.0),
            "runtime": max(added.get("runtime", 0.0) - added["operator"], 0.0),
        }


def _preempted_ns() -> int:
    """Return how long this thread has waited for a free core, or 0 if the system does not say."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1])
    except (OSError, IndexError, ValueError):
        return 0


def _time_calls(on_gpu: bool) -> dict[str, float]:
    """Return the microseconds that one call takes, for each kind of the profiler's events."""
    with torch.no_grad(), torch._C.DisableTorchFunction():
        on_host = torch.zeros(1, device="cpu")
        times = {
            "python": _time(_nothing),
            "builtin": _time([].__sizeof__),
            "operator": _time(on_host.neg_),
        }
        if on_gpu:
            times["runtime"] = _time(torch.zeros(1, device="cuda").neg_)
            torch.cuda.synchronize()
    return times


def _time(call: Callable[[], object]) -> float:
    batches = []
    for _ in range(BATCHES):
        start = time.perf_counter()
        for _ in range(CALLS_PER_BATCH):
            call()
        batches.append(time.perf_counter() - start)
    return sorted(batches)[BATCHES // 2] / CALLS_PER_BATCH * 1e6


def _nothing() -> None:
    pass
