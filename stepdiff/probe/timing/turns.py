"""Lets the processes of a round work one at a time, as the runner calls on them."""

import contextlib
import os
import time
from pathlib import Path

import torch

from stepdiff.probe.plan import GO, READY, Plan
from stepdiff.probe.timing.loaders import Loaders

_POLL_S = 0.02


class Turns:
    """Waits for this process's turn, either once or before each step.

    Interleaved processes take a turn for each step, and so meet the same changes in the machine's
    speed.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.folder = Path(plan.folder)
        self._waited_s = 0.0
        self._loaders = Loaders() if plan.interleaves else None
        if plan.interleaves:
            self._leave_waits_out_of_the_clocks()
            plan.stand_ins.append(
                "a clock that stops after each step, while the other arms take one"
            )

    def start_up_ended(self) -> None:
        if self.plan.interleaves:
            _move_to_the_last_cores()
        if self.plan.takes_turns:
            self._wait(time.monotonic())

    def step_ended(self) -> None:
        if self._loaders is None:
            return
        if self.plan.devices != "none":
            torch.cuda.synchronize()  # or queued kernels would run while the clock stands
        start = time.monotonic()
        # A loader would work ahead while the clock stands, so its process keeps the turn.
        if self._loaders.are_busy:
            self.plan.counts["turns_kept"] = self.plan.counts.get("turns_kept", 0) + 1
        else:
            self._wait(start)

    def _wait(self, start: float) -> None:
        (self.folder / GO).unlink(missing_ok=True)
        (self.folder / READY).touch()
        while not (self.folder / GO).exists():
            time.sleep(_POLL_S)
        self._waited_s += time.monotonic() - start

    def _leave_waits_out_of_the_clocks(self) -> None:
        """Stop the two clocks that Megatron's log and the probe time steps by, during each wait."""
        wall, counter = time.time, time.perf_counter
        time.time = lambda: wall() - self._waited_s
        time.perf_counter = lambda: counter() - self._waited_s


def _move_to_the_last_cores() -> None:
    """Pin every arm to the same cores, as cores differ in speed. One of them is for autograd."""
    if not hasattr(os, "sched_setaffinity"):
        return
    cores = sorted(os.sched_getaffinity(0))[-(torch.get_num_threads() + 1) :]
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
