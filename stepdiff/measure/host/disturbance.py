"""Notices that a run's times are not its own: it had too few cores, or its GPU was in use."""

import os
import time
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stepdiff.measure.host.machine import ask_nvidia_smi
from stepdiff.measure.jobs import Job
from stepdiff.measure.progress import say
from stepdiff.records.run import Run, StoredRun, save_run
from stepdiff.records.wording import counted

SETTLING_S = 3.0  # nvidia-smi goes on showing a process's load and memory for a moment after it
_IDLE_BYTES = 2**30
_IDLE_PERCENT = 10


class GpuUse(NamedTuple):
    held_bytes: int
    percent: int

    @property
    def is_busy(self) -> bool:
        return self.held_bytes > _IDLE_BYTES or self.percent > _IDLE_PERCENT


def gpu_use(job: Job) -> GpuUse:
    """Return the use of the job's busiest GPU now. What nvidia-smi cannot tell counts as 0."""
    count = job.machine.used_by(job.world).gpus
    visible = (os.environ | job.env).get("CUDA_VISIBLE_DEVICES", "").replace(" ", "")
    devices = visible.split(",")[:count] if visible else map(str, range(count))
    rows = ask_nvidia_smi(["memory.used", "utilization.gpu"], f"--id={','.join(devices)}")
    mebibytes, percent = (
        max((int(row[column]) for row in rows if row[column].isdigit()), default=0)
        for column in (0, 1)
    )
    return GpuUse(mebibytes * 2**20, percent)


def cores_needed(job: Job) -> int:
    """Return the number of cores that the job needs for an undisturbed timing.

    A rank keeps one core busy. With a GPU, autograd, NCCL and the data loader need another.
    """
    return job.machine.processes_of(job.world) * (1 if job.world.devices == "none" else 2)


def lack_of_cores(job: Job) -> str:
    """Say how the job lacks cores, or return "" if it has enough."""
    cores, needed = job.machine.hardware.cores, cores_needed(job)
    if not job.needs_quiet or cores >= needed:
        return ""
    return f"the ranks had {counted(cores, 'usable core')}, and need {needed}"


def as_disturbed(run: Run, why: str) -> Run:
    if not why or run.disturbed:
        return run
    warning = f"No verdict on time is taken from a run in which {why}."
    return replace(run, disturbed=why, warnings=[*run.warnings, warning])


class GpuWatch:
    """Looks at the GPUs before some launches start, and after the last of them has ended.

    At those two moments any use is another program's. In between it could not be told from that of
    the arms that wait for their turn, as nvidia-smi's process ids are not those of a container.
    """

    def __init__(self, job: Job) -> None:
        self._job = job
        self._why = ""
        self.look()

    def look(self) -> None:
        if self._why or not self._job.needs_quiet or self._job.world.devices == "none":
            return
        deadline = time.monotonic() + SETTLING_S
        while gpu_use(self._job).is_busy:
            if time.monotonic() >= deadline:
                self._why = "another program was using the GPU"
                return
            time.sleep(0.2)

    def marked(self, run: Run) -> Run:
        return as_disturbed(run, self._why) if run.command else run

    def finish(self, made: Sequence[StoredRun]) -> list[StoredRun]:
        """Look again, and mark the stored runs if a program has started meanwhile."""
        self.look()
        marked = [StoredRun(self.marked(stored.run), stored.folder) for stored in made]
        changed = [new for new, old in zip(marked, made, strict=True) if new.run is not old.run]
        for stored in changed:
            save_run(stored.run, stored.folder)
        if changed:
            say(f"warning: {changed[0].run.warnings[-1]}")
        return marked
