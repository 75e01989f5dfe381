"""One run's step times, losses and memory, fit to be compared with another's."""

from pathlib import Path

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from stepdiff.megatron_facts.log_quirks import restore_second_lines, start_rows
from stepdiff.read.log import merge_logs, scan_log
from stepdiff.records.log import Floats, Ints, Log, MemoryReading
from stepdiff.records.run import Run, StoredRun


class Series(Struct, kw_only=True, eq=False):
    """Whatever the run is not valid for is empty."""

    name: str
    timed_iteration: Ints
    step_ms: Floats  # without start-up
    iteration: Ints
    loss: Floats  # NaN where a line has none
    grad_norm: Floats
    memory: list[MemoryReading]
    log: Log  # with each second line that averaged in start-up restored
    run: Run | None = None
    restored: list[int] = []  # the iterations of those lines
    start_up_only: bool = False  # the log has nothing better, so step_ms holds start-up


def run_series(stored: StoredRun) -> Series:
    """The series of a run folder: its logs, one a node, and what the probe saw."""
    paths = log_paths(stored.folder)
    log = merge_logs([scan_log(path) for path in paths]) if paths else Log.empty()
    return log_series(log, str(stored.folder), stored.run)


def log_paths(folder: Path) -> list[Path]:
    return sorted({*folder.glob("*.log"), *folder.glob("*.log.*")})


def log_series(log: Log, name: str = "", run: Run | None = None) -> Series:
    """Takes the log over and corrects it in place: it may be too large to copy."""
    starts = start_rows(log)
    restored = restore_second_lines(log, starts)
    steady = log.step_ms > 0
    timed = steady.copy()
    steady[starts] = False
    start_up_only = bool(timed.any() and not steady.any())
    rows = _as_slice(timed if start_up_only else steady)
    series = Series(
        name=name,
        timed_iteration=log.iteration[rows],
        step_ms=log.step_ms[rows],
        iteration=log.iteration,
        loss=log.lm_loss,
        grad_norm=log.grad_norm,
        memory=[reading for reading in log.memory if reading.max_allocated_bytes],
        log=log,
        run=run,
        restored=restored,
        start_up_only=start_up_only,
    )
    return _as_run_allows(series, run) if run else series


def _as_slice(mask: np.ndarray) -> slice | np.ndarray:
    """A slice shares the column's memory, where a mask would copy it."""
    first = int(mask.argmax()) if len(mask) else 0
    return slice(first, None) if mask[first:].all() else mask


def _as_run_allows(series: Series, run: Run) -> Series:
    nothing = Log.empty()
    if not (run.ok and run.purpose == "timing" and run.where.valid_for("time")):
        series = replace(
            series, timed_iteration=nothing.iteration, step_ms=nothing.step_ms, start_up_only=False
        )
    elif run.per_rank and (series.start_up_only or not len(series.step_ms)):
        step_ms = np.array(run.per_rank[-1].step_ms)
        iteration = np.arange(2, len(step_ms) + 2, dtype=np.int32)
        series = replace(series, timed_iteration=iteration, step_ms=step_ms, start_up_only=False)
    if not (run.ok and run.where.valid_for("accuracy")):
        series = replace(
            series, iteration=nothing.iteration, loss=nothing.lm_loss, grad_norm=nothing.grad_norm
        )
    valid = run.ok and run.where.valid_for("memory")
    return replace(series, memory=_with_probe_readings(series.memory, run) if valid else [])


def _with_probe_readings(memory: list[MemoryReading], run: Run) -> list[MemoryReading]:
    readings = {(line.iteration, line.rank or 0): line for line in memory}
    for rank in run.per_rank:
        if rank.peak_allocated_bytes:
            last = len(rank.step_ms) + 1 if rank.step_ms else run.steps
            readings[last, rank.rank] = MemoryReading(
                rank.rank,
                last,
                rank.allocated_bytes or 0,
                rank.peak_allocated_bytes,
                rank.reserved_bytes,
                rank.peak_reserved_bytes,
            )
    return [readings[key] for key in sorted(readings)]
