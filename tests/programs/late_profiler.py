"""Two ranks that do the same work, of which one takes longer to start its profiler."""

import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist

from stepdiff.probe.plan import Plan
from stepdiff.probe.timing import profile

LATE_S = 1


def first_marker_and_profiler_started():
    """The times of the two, on this rank."""
    started, start = [], profile.profile.start

    def start_late(profiler):
        time.sleep(LATE_S * dist.get_rank())
        start(profiler)
        started.append(time.time())

    profile.profile.start = start_late
    recorder = profile.ProfileRecorder(Plan("", "none", "real", 2, 3, "profile"))
    recorder.step_ended(2)
    marked = time.time()
    dist.all_reduce(torch.ones(1))
    recorder.step_ended(3)
    with tempfile.TemporaryDirectory() as folder:
        recorder.save(Path(folder), dist.get_rank())
    return marked, started[0]
