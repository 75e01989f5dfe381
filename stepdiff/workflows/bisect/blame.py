"""What changed across a bisection's boundary, and which function is to blame."""

import re
from collections.abc import Sequence

from msgspec import Struct

from stepdiff.analyze.memory.ledger import memory_ledger
from stepdiff.analyze.series import log_paths
from stepdiff.analyze.time.ledger import time_ledger
from stepdiff.measure.sources.history import Revision
from stepdiff.read.snapshot import read_snapshot
from stepdiff.read.text import open_text
from stepdiff.read.trace import read_traces
from stepdiff.records.bisection import Row
from stepdiff.records.run import StoredRun
from stepdiff.workflows.arm_versions import ArmVersions

MOST_TIME_ROWS = 12
_FRAME = re.compile(r'File "<overlay>/([^"]+)", line \d+, in (\S+)')


class Blame(Struct, frozen=True):
    change: float | None = None
    interval: tuple[float, float] | None = None
    ledger: Sequence[Row] = ()
    sites: Sequence[str] = ()  # the blamed one, then the next best places to look for the edit
    warnings: Sequence[str] = ()


def blame_memory(versions: ArmVersions, before: Revision, after: Revision) -> Blame:
    runs = [versions.run(point, "snapshot") for point in (before, after)]
    if failed := [stored for stored in runs if not stored.run.ok]:
        sites = _raised_in(failed[0])
        return Blame(sites=sites, warnings=[f"There is no ledger: {failed[0].run.status}."])
    files = [stored.recordings("snapshot") for stored in runs]
    recorded = files[0].keys() & files[1].keys()
    ranks = [rank for stored in runs for rank in stored.run.per_rank if rank.rank in recorded]
    if not ranks:
        return Blame(warnings=["There is no ledger: a snapshot is missing."])
    fullest = max(ranks, key=lambda rank: rank.peak_allocated_bytes or 0).rank
    ledger = memory_ledger(*(read_snapshot(side[fullest]) for side in files))
    rows = [Row(r.site, r.delta_bytes, r.delta_bytes / ledger.a.peak_bytes) for r in ledger.rows]
    moved = sorted(ledger.rows, key=lambda row: -row.delta_bytes * ledger.gap_bytes)
    first = next((row for row in moved if _is_code(row.site)), None)
    sites = [first.site, *reversed(first.call_path)] if first else []
    return Blame(ledger.gap_bytes / ledger.a.peak_bytes, None, rows, sites, ledger.warnings)


def blame_time(versions: ArmVersions, before: Revision, after: Revision, rounds: int) -> Blame:
    """The search compared each with the good end. Now they are timed against each other."""
    difference = versions.timed(before, after, rounds)
    if difference is None:
        return Blame(warnings=["The two sides of the boundary gave no times in the same round."])
    warnings = []
    if difference.verdict in ("same", "unsure"):
        warnings.append(
            f"Timed against each other in {difference.runs_b} rounds, the two sides of the boundary"
            " do not differ for sure, so noise may have misled the search."
        )
    runs = [versions.run(point, "profile") for point in (before, after)]
    traces = [read_traces(list(stored.recordings("trace").values())) for stored in runs]
    if not all(traces):
        failure = next((stored.run.status for stored in runs if not stored.run.ok), "no trace")
        warnings.append(f"There is no ledger, as profiling failed: {failure}.")
        return Blame(difference.change, difference.change_interval, warnings=warnings)
    # The change is the mean of the rounds' ratios, and the rows have to add up to it.
    a_ms = difference.a_ms
    ledger = time_ledger(traces[0], traces[1], a_ms, a_ms * (1 + difference.change))
    shown = sorted(ledger.largest(MOST_TIME_ROWS), key=lambda row: -row.delta_ms)
    moved = sorted(ledger.rows, key=lambda row: -row.with_callees_ms * ledger.gap_ms)
    own = [row for row in moved if _is_code(row.site) and not row.noise]
    first = max(own, key=lambda row: row.delta_ms * ledger.gap_ms, default=None)
    sites = []
    if first and first.delta_ms * ledger.gap_ms > 0:
        # A caller holds at least its callee's change, and the nearest holds little else.
        callers = [row for row in moved if row.with_callees_ms / first.delta_ms > 0.5]
        sites = [first.site, *(row.site for row in reversed(callers) if _is_code(row.site))]
    return Blame(
        difference.change,
        difference.change_interval,
        [Row(row.site, row.delta_ms, row.delta_ms / a_ms) for row in shown],
        sites,
        [*warnings, *ledger.warnings],
    )


def blame_status(versions: ArmVersions, before: Revision, after: Revision) -> Blame:
    runs = (versions.run(point, "timing") for point in (before, after))
    return Blame(sites=_raised_in(next(stored for stored in runs if not stored.run.ok)))


def _raised_in(stored: StoredRun) -> list[str]:
    """Megatron's frames in the traceback that ended the run, innermost first."""
    exception = stored.run.error.partition(":")[0]
    ending = re.compile(rf"(\[rank\d+\]: )?[\w.]*{re.escape(exception)}(:|$)")
    frames: list[str] = []
    fatal: list[str] = []
    for path in log_paths(stored.folder):
        with open_text(path) as lines:
            for line in lines:
                if "Traceback (most recent call last)" in line:
                    frames = []
                elif frame := _FRAME.search(line):
                    frames.append(f"{frame[1]}:{frame[2]}")
                elif frames and ending.match(line):
                    fatal = frames
    return fatal[::-1]


def _is_code(site: str) -> bool:
    return not site.startswith("(")
