"""Reads the files of one set of runs, once each, and hands out only what is valid there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NoReturn, ParamSpec, TypeVar

from stepdiff.analyze.memory.difference import last_reading
from stepdiff.analyze.run_sets import RunSet
from stepdiff.analyze.series import Series, run_series
from stepdiff.analyze.time.difference import timed
from stepdiff.case import Arm, Case
from stepdiff.read.snapshot import read_snapshot
from stepdiff.read.trace import read_traces
from stepdiff.records.errors import InputError
from stepdiff.records.log import MemoryReading
from stepdiff.records.run import Purpose, StoredRun
from stepdiff.records.snapshot import Snapshot
from stepdiff.records.trace import Trace
from stepdiff.records.world import Quantity

P = ParamSpec("P")
T = TypeVar("T")


class NotTested(Exception):
    """The runs at hand cannot give this figure. The message says why."""

    def __init__(self, why: str, wrong_world: bool = False) -> None:
        super().__init__(why)
        self.wrong_world = wrong_world


def attempt(figure: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
    with suppress(NotTested):
        return figure(*args, **kwargs)
    return None


@contextmanager
def _with_remedy() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        remedy = "Restore it, or move its folder away so that the run is made again."
        raise InputError(f"{str(error).rstrip('.')}. {remedy}") from error


class Readings:
    def __init__(self, case: Case, runs: RunSet) -> None:
        self.case = case
        self.runs = runs
        self._series = cache(self._read_series)
        self._snapshot = cache(read_snapshot)
        self.traces = cache(self._read_traces)

    def arm(self, name: str) -> Arm:
        if name not in self.case.arms:
            raise LookupError(f"no arm {name!r}; allowed: {', '.join(self.case.arms)}")
        return self.case.arms[name]

    def stored(self, arm: str, quantity: Quantity, purpose: Purpose) -> list[StoredRun]:
        title, world = self.arm(arm).title, self.runs.world
        if not world.valid_for(quantity):
            raise NotTested(f"no world that is valid for {quantity} was run", wrong_world=True)
        if stored := self.runs.of(arm, purpose):
            return stored
        if failures := self.runs.failures(arm):
            raise NotTested(f"{title}: {failures[-1].status}")
        self._lacks(arm, f"{purpose} run")

    def step_times(self, arm: str) -> list[Series]:
        self.stored(arm, "time", "timing")
        return timed(self._series(arm, "timing")) or self._lacks(arm, "step times")

    def losses(self, arm: str) -> Series:
        self.stored(arm, "accuracy", "timing")
        return self._series(arm, "timing")[0]

    @property
    def memory_purpose(self) -> Purpose:
        """Every arm is read from runs of one length, as the peak can grow with the steps."""
        sides = (self.case.baseline, self.case.candidate)
        snapshots = [bool(self.runs.of(arm.name, "snapshot")) for arm in sides]
        timings = [bool(self.runs.of(arm.name, "timing")) for arm in sides]
        on_gpu = not self.runs.world.ratios_only
        return "timing" if on_gpu and sum(timings) > sum(snapshots) else "snapshot"

    def memory(self, arm: str) -> MemoryReading:
        """The fullest rank at the end of the run."""
        self.stored(arm, "memory", self.memory_purpose)
        return last_reading(self._series(arm, self.memory_purpose)) or self._lacks(arm, "memory")

    def memory_by_rank(self, arm: str) -> dict[int, MemoryReading]:
        fullest = self.memory(arm)
        run = next(s for s in self._series(arm, self.memory_purpose) if fullest in s.memory)
        return {line.rank or 0: line for line in run.memory if line.iteration == fullest.iteration}

    def snapshot_files(self, arm: str) -> dict[int, Path]:
        files = self.stored(arm, "memory", "snapshot")[-1].recordings("snapshot")
        return files or self._lacks(arm, "snapshot")

    @_with_remedy()
    def snapshot(self, arm: str, rank: int) -> Snapshot:
        path = self.snapshot_files(arm).get(rank) or self._lacks(arm, f"snapshot of rank {rank}")
        return self._snapshot(path)

    def _read_series(self, arm: str, purpose: Purpose) -> list[Series]:
        return [run_series(stored) for stored in self.runs.of(arm, purpose)]

    @_with_remedy()
    def _read_traces(self, arm: str) -> list[Trace]:
        profiles = self.stored(arm, "time", "profile")
        paths = [path for stored in profiles for path in stored.recordings("trace").values()]
        return read_traces(paths) or self._lacks(arm, "trace")

    def _lacks(self, arm: str, what: str) -> NoReturn:
        raise NotTested(f"{self.arm(arm).title}: no {what}")
