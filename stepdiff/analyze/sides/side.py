"""One side of a comparison, which comes from a user's files or from the runs of one arm."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from stepdiff.analyze.settings.difference import Settings, settings_of
from stepdiff.analyze.sides.series import Series, may_show, run_series
from stepdiff.read.snapshot import read_snapshot
from stepdiff.read.trace import read_traces
from stepdiff.records.errors import InputError
from stepdiff.records.launch import LaunchScript
from stepdiff.records.recordings.snapshot import Snapshot
from stepdiff.records.recordings.trace import Trace
from stepdiff.records.run import Purpose, Run, StoredRun

UNKNOWN_RANK = -1  # stands for the rank of a snapshot whose file name does not give it


@dataclass(eq=False, kw_only=True)
class Side:
    """Traces and snapshots are read when they are first asked for."""

    name: str  # "A", "B", or an arm's title
    folder: str = ""  # or file, by its last name alone
    series: list[Series]  # one a run
    trace_files: list[Path]
    snapshot_files: dict[int, Path]  # by rank
    control: "Side | None" = None  # the same again, to show what no difference looks like
    # stepdiff planned the runs, so they come in rounds, and the sides differ only as was meant.
    planned: bool = False
    peak_from: Purpose | None = None  # the runs whose counters give the peak; None lets any file
    full_args: Sequence[str] = ()  # the arguments before any were shrunk or dropped
    observed: dict[str, str] = field(default_factory=dict)  # settings that the traces show
    remedy: str = ""  # what to do about a recording that turns out to be damaged
    launches: list[LaunchScript] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # about files that could not serve
    snapshots: dict[int, Snapshot] = field(default_factory=dict)

    @property
    def runs(self) -> list[Run]:
        return [series.run for series in self.series if series.run]

    @property
    def memory_series(self) -> list[Series]:
        return [s for s in self.series if not s.run or self.peak_from in (None, s.run.purpose)]

    @property
    def longest(self) -> Series | None:
        """Return the run whose losses stand for the side."""
        own = (one for one in self.series if not one.run or one.run.purpose != "perturbed")
        return max(own, key=lambda series: len(series.iteration), default=None)

    @cached_property
    def settings(self) -> Settings:
        settings = settings_of(self.series, self.launches)
        if self.observed:
            settings["observed"] = {**self.observed, **settings.get("observed", {})}
        return settings

    @cached_property
    def traces(self) -> list[Trace]:
        with self._naming_the_remedy():
            return read_traces(self.trace_files)

    def snapshot(self, rank: int) -> Snapshot:
        if rank not in self.snapshots:
            with self._naming_the_remedy():
                self.snapshots[rank] = read_snapshot(self.snapshot_files[rank])
        return self.snapshots[rank]

    @contextmanager
    def _naming_the_remedy(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not self.remedy:
                raise
            raise InputError(f"{str(error).rstrip('.')}. {self.remedy}") from error


def side_of_runs(name: str, runs: Sequence[StoredRun], peak_from: Purpose = "snapshot") -> Side:
    """Make a side from the runs of one arm in one world, which are given oldest first."""
    good = [stored for stored in runs if stored.run.ok]
    timed = [stored for stored in good if may_show(stored.run, "time")]
    snapshots = [stored for stored in good if stored.run.purpose == "snapshot"]
    return Side(
        name=name,
        series=list(map(run_series, runs)),
        trace_files=[path for stored in timed for path in stored.recordings("trace").values()],
        snapshot_files=snapshots[-1].recordings("snapshot") if snapshots else {},
        planned=True,
        peak_from=peak_from,
        remedy="Restore it, or move its folder away so that the run is made again.",
    )
