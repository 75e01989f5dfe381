"""What `stepdiff read` prints of one file."""

from typing import Any

import numpy as np
from msgspec import Struct

from stepdiff.analyze.config import without_secrets
from stepdiff.analyze.memory.ledger import bytes_by_site
from stepdiff.analyze.series import log_series
from stepdiff.analyze.time.difference import summarize
from stepdiff.analyze.units import Scale
from stepdiff.read.kind import FileContent
from stepdiff.records.launch import LaunchScript
from stepdiff.records.log import Log
from stepdiff.records.secrets import redact_text
from stepdiff.records.snapshot import Snapshot
from stepdiff.records.trace import Trace
from stepdiff.report.formats.escape import plain_text

LISTED = 8
_size, _time = Scale("bytes"), Scale("ms")


class _Iteration(Struct, gc=False):
    iteration: int
    step_ms: float
    lm_loss: float
    grad_norm: float


def reading_json(record: FileContent) -> dict[str, Any]:
    match record:
        case Log():
            columns = (record.iteration, record.step_ms, record.lm_loss, record.grad_norm)
            return {
                "kind": "log",
                "iterations": list(map(_Iteration, *(column.tolist() for column in columns))),
                "memory": [
                    {key: getattr(line, key) for key in line.__struct_fields__[:-1]}
                    for line in record.memory
                ],
                "oom": record.oom,
                "arguments": without_secrets(record.arguments),
                "versions": record.versions,
                "warnings": _log_warnings(record),
            }
        case Trace():
            keys = ("steps", "kernels", "kernel_us", "rank", "python_stacks")
            return {"kind": "trace", **{key: getattr(record, key) for key in keys}}
        case Snapshot():
            return {
                "kind": "snapshot",
                "peak_allocated_bytes": record.peak_allocated_bytes,
                "between_steps_bytes": record.between_steps_bytes,
                "peak_reserved_bytes": record.peak_reserved_bytes,
                "warnings": record.warnings,
            }
        case LaunchScript():
            return {
                "kind": "launch",
                "arguments": without_secrets(record.arguments),
                "unresolved": record.unresolved,
                "script": redact_text(record.script),
                "warnings": list(map(redact_text, record.notes)),
            }


def reading_text(record: FileContent) -> str:
    match record:
        case Log():
            lines = _log_lines(record)
        case Trace():
            lines = _trace_lines(record)
        case Snapshot():
            lines = _snapshot_lines(record)
        case LaunchScript():
            lines = _launch_lines(record)
    return "\n".join(map(plain_text, lines))


def _log_warnings(log: Log) -> list[str]:
    if len(log.iteration) or log.oom:
        return log.notes
    return [*log.notes, "no iteration lines: the last rank prints them, on the last node"]


def _log_lines(log: Log) -> list[str]:
    losses = log.lm_loss[~np.isnan(log.lm_loss)]
    series = log_series(log)
    span = f", {log.iteration[0]} to {log.iteration[-1]}" if len(log.iteration) else ""
    lines = [f"A training log with {len(log.iteration):,} iteration line(s){span}."]
    if len(series.step_ms):
        steps = summarize([series.step_ms])
        lines.append(
            f"Step time, {'with' if series.start_up_only else 'without'} start-up: median "
            f"{_time(steps.median_ms)}, mean {_time(steps.mean_ms)}, "
            f"from {_time(steps.min_ms)} to {_time(steps.max_ms)}."
        )
    if len(losses):
        lines.append(f"Loss: {losses[0]:.7g} at first, {losses[-1]:.7g} at last.")
    lines += [
        f"Memory of rank {line.rank or 0} after iteration {line.iteration}: "
        f"{_size(line.allocated_bytes)} allocated, {_size(line.max_allocated_bytes)} at the peak."
        for line in log.memory[-LISTED:]
    ]
    if log.skipped_steps or log.nan_steps:
        lines.append(f"Steps skipped: {log.skipped_steps}; with a NaN loss: {log.nan_steps}.")
    if log.arguments:
        lines.append(f"It lists {len(log.arguments)} arguments.")
    if log.oom:
        lines.append("The run ran out of memory.")
    return lines + [f"Warning: {warning}." for warning in _log_warnings(log)]


def _trace_lines(trace: Trace) -> list[str]:
    return [
        f"A PyTorch profiler trace of {trace.steps} step(s), "
        f"{'with' if trace.python_stacks else 'without'} Python stacks.",
        f"A step takes {_time(trace.step_us / 1000)} under the profiler.",
        f"Kernels: {trace.kernels:,}, taking {_time(trace.kernel_us / 1000)} in all.",
    ]


def _snapshot_lines(snapshot: Snapshot) -> list[str]:
    largest = list(bytes_by_site(snapshot.at_peak).items())[:LISTED]
    return [
        f"An allocator snapshot with a peak of {_size(snapshot.peak_allocated_bytes)} allocated.",
        *(f"  {_size(size)!s:>10}  {site}" for site, size in largest),
        *(f"Warning: {warning}" for warning in snapshot.warnings),
    ]


def _launch_lines(launch: LaunchScript) -> list[str]:
    lines = [f"A launch script that starts {redact_text(launch.script) or 'a script'} with:"]
    for name, value in without_secrets(launch.arguments).items():
        words = [] if value is True else value if isinstance(value, list) else [str(value)]
        lines.append(" ".join([f"  --{name}", *words]))
    if launch.unresolved:
        lines.append(f"Unresolved: {', '.join(launch.unresolved)}.")
    return lines + [f"Warning: {redact_text(note)}." for note in launch.notes]
