"""All that the files of two sides say about their difference."""

from collections.abc import Collection

from msgspec import Struct

from stepdiff.analyze.accuracy.difference import Deviation, deviation
from stepdiff.analyze.config import ConfigRow, config_difference
from stepdiff.analyze.doubts import doubts, what_to_collect
from stepdiff.analyze.known_causes import Suspect, suspects
from stepdiff.analyze.memory.difference import (
    SAME_MEMORY_WITHIN,
    MemoryDifference,
    memory_difference,
)
from stepdiff.analyze.memory.ledger import MemoryLedger, memory_ledger
from stepdiff.analyze.series import Series
from stepdiff.analyze.side import Side
from stepdiff.analyze.time.difference import TimeDifference, time_difference
from stepdiff.analyze.time.ledger import TimeLedger, time_ledger
from stepdiff.records.world import Quantity

TELLING_ROWS = 3  # of a ledger, for matching known causes


class Comparison(Struct, kw_only=True, eq=False):
    """A section that the files cannot support is None."""

    a: Side
    b: Side
    time: TimeDifference | None
    memory: MemoryDifference | None
    accuracy: Deviation | None
    time_ledger: TimeLedger | None
    memory_ledger: MemoryLedger | None
    config: list[ConfigRow] | None
    warnings: list[str]
    to_collect: list[str]  # Markdown of our own, with flags in code spans
    known_causes: list[Suspect] = []

    @property
    def ratios_only(self) -> bool:
        return any(run.where.ratios_only for run in self.a.runs + self.b.runs)


def compare_sides(a: Side, b: Side) -> Comparison:
    time = time_difference(a.series, b.series)
    memory = memory_difference(a.series, b.series)
    by_time = by_memory = None
    if a.traces and b.traces:
        a_ms, b_ms = (time.a_ms, time.b_ms) if time else (None, None)
        by_time = time_ledger(a.traces, b.traces, a_ms, b_ms, control=a.control_traces)
    if a.snapshot and b.snapshot:
        by_memory = memory_ledger(a.snapshot, b.snapshot)
        memory = MemoryDifference(by_memory.a.peak_bytes, by_memory.b.peak_bytes)
    reference, other = longest_series(a), longest_series(b)
    comparison = Comparison(
        a=a,
        b=b,
        time=time,
        memory=memory,
        accuracy=deviation(reference, other) if reference and other else None,
        time_ledger=by_time,
        memory_ledger=by_memory,
        config=config_difference(a.settings, b.settings),
        warnings=[
            *doubts(a, b, time, memory),
            *(by_time.warnings if by_time else []),
            *(by_memory.warnings if by_memory else []),
        ],
        to_collect=what_to_collect(a, b, time, memory),
    )
    for name, side, sign in (("A", a, -1), ("B", b, 1)):
        comparison.known_causes += suspects(name, side.settings, _symptoms(comparison, side, sign))
    return comparison


def longest_series(side: Side) -> Series | None:
    """The run whose losses stand for the side."""
    return max(side.series, key=lambda series: len(series.iteration), default=None)


def failure(side: Side) -> str:
    """How the side's runs went wrong, if any did."""
    for series in side.series:
        if series.log.oom or (series.run and series.run.status == "out of memory"):
            return "ran out of memory"
    failed = any(one.log.crashed or (one.run and not one.run.ok) for one in side.series)
    return "failed" if failed else ""


def gate_failures(comparison: Comparison, limit: float) -> list[str]:
    """Why B does not pass, where `limit` 0.05 allows it 5% more time and memory than A."""
    time, memory = comparison.time, comparison.memory
    failures = []
    if (how := failure(comparison.b)) and not failure(comparison.a):
        failures.append(f"a run of B {how}")
    # With several runs a side, a rise that noise could explain does not fail a build.
    if time and time.change > limit and (time.interval_ms is None or time.interval_ms[0] > 0):
        failures.append(f"step time is {time.change:.1%} higher")
    if memory and memory.change > limit:
        failures.append(f"peak memory is {memory.change:.1%} higher")
    return failures


def _symptoms(comparison: Comparison, side: Side, sign: int) -> dict[Quantity, Collection[str]]:
    """Where this side is the worse. What nothing measured is looked for in B."""
    time, memory, accuracy = comparison.time, comparison.memory, comparison.accuracy
    time_rows = comparison.time_ledger.rows[::sign] if comparison.time_ledger else []
    memory_rows = comparison.memory_ledger.rows[::sign] if comparison.memory_ledger else []
    symptoms: dict[Quantity, Collection[str]] = {}
    if (time.verdict != "same" and time.change * sign > 0) if time else sign > 0:
        grown = [row for row in time_rows if row.delta_ms * sign > 0 and not row.noise]
        symptoms["time"] = [row.site for row in grown[:TELLING_ROWS]]
    bigger = memory.change * sign > SAME_MEMORY_WITHIN if memory else sign > 0
    if bigger or failure(side) == "ran out of memory":
        rows = memory_rows[:TELLING_ROWS]
        symptoms["memory"] = [row.site for row in rows if row.delta_bytes * sign > 0]
    strays = accuracy and (
        accuracy.first_divergence or (accuracy.max_grad_norm_deviation or 0) > 0.1
    )
    if strays or (accuracy is None and sign > 0):
        symptoms["accuracy"] = _all_sites(side)
    return symptoms


def _all_sites(side: Side) -> set[str]:
    holdings = side.snapshot.at_peak.holdings if side.snapshot else ()
    sites = {frame.site for holding in holdings for frame in holding.stack}
    return sites.union(*(trace.names[: trace.sites] for trace in side.traces))
