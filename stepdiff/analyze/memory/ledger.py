"""Splits the difference between two peaks of allocated memory by the code that holds it."""

from collections import Counter, defaultdict
from typing import Literal

from msgspec import Struct

from stepdiff.read.source_paths import matching_paths
from stepdiff.records.site import Frame
from stepdiff.records.snapshot import (
    BEFORE_HISTORY,
    NO_STACK,
    ROUNDING,
    Holding,
    Moment,
    Snapshot,
)

CallPath = tuple[str, ...]
NOTABLE_SHARE = 0.05  # of a peak, without a stack, is worth a warning


class MemoryRow(Struct, frozen=True):
    site: str
    a_bytes: int  # at A's peak
    b_bytes: int
    held_delta_bytes: int  # the part of the difference that is still there between steps
    call_path: CallPath  # the one that moved most in the row's direction, outermost first

    @property
    def delta_bytes(self) -> int:
        return self.b_bytes - self.a_bytes

    @property
    def transient_delta_bytes(self) -> int:
        return self.delta_bytes - self.held_delta_bytes

    @property
    def change(self) -> Literal["new", "gone", "grown", "shrunk"]:
        if self.delta_bytes > 0:
            return "grown" if self.a_bytes else "new"
        return "shrunk" if self.b_bytes else "gone"


class MemorySide(Struct, frozen=True):
    peak_bytes: int
    held_bytes: int  # the part of the peak that is still there between steps
    snapshot: Snapshot  # for its reserved memory and its timelines

    @property
    def transient_bytes(self) -> int:
        return self.peak_bytes - self.held_bytes


class MemoryLedger(Struct, frozen=True):
    a: MemorySide
    b: MemorySide
    rows: list[MemoryRow]  # the sites that differ, largest increase first; they sum to the gap
    warnings: list[str]

    @property
    def gap_bytes(self) -> int:
        return self.b.peak_bytes - self.a.peak_bytes


def memory_ledger(a: Snapshot, b: Snapshot) -> MemoryLedger:
    renames = matching_paths(_paths(a), _paths(b))
    peak_a, peak_b = (_by_call_path(side.at_peak, renames) for side in (a, b))
    held_a, held_b = (_held(side, renames) for side in (a, b))
    rows = [
        MemoryRow(
            site,
            peak_a[site].total(),
            peak_b[site].total(),
            held_b[site] - held_a[site],
            _main_call_path(peak_a[site], peak_b[site]),
        )
        for site in peak_a.keys() | peak_b.keys()
        if peak_a[site].total() != peak_b[site].total()
    ]
    return MemoryLedger(
        MemorySide(a.peak_allocated_bytes, held_a.total(), a),
        MemorySide(b.peak_allocated_bytes, held_b.total(), b),
        sorted(rows, key=lambda row: (-row.delta_bytes, row.site)),
        _warnings(a, b),
    )


def bytes_by_site(moment: Moment) -> dict[str, int]:
    """One side alone, such as `snapshot.between_steps`, largest first."""
    return dict(_by_site(moment, {}).most_common())


def _paths(snapshot: Snapshot) -> set[str]:
    holdings = snapshot.at_peak.holdings + snapshot.between_steps.holdings
    frames = (frame for holding in holdings for frame in holding.stack)
    return {frame.path for frame in frames if frame.origin == "program"}


def _by_call_path(moment: Moment, renames: dict[str, str]) -> dict[str, Counter[CallPath]]:
    def name(frame: Frame) -> str:
        return frame._replace(path=renames.get(frame.path, frame.path)).site

    sites: dict[str, Counter[CallPath]] = defaultdict(Counter)
    for holding in moment.holdings:
        site = name(_owner(holding)) if holding.stack else holding.label
        sites[site][tuple(map(name, holding.stack))] += holding.requested_bytes
    sites[ROUNDING][()] += moment.rounding_bytes
    return sites


def _owner(holding: Holding) -> Frame:
    program = (frame for frame in reversed(holding.stack) if frame.origin == "program")
    return next(program, holding.stack[-1])


def _by_site(moment: Moment, renames: dict[str, str]) -> Counter[str]:
    return Counter({site: paths.total() for site, paths in _by_call_path(moment, renames).items()})


def _held(snapshot: Snapshot, renames: dict[str, str]) -> Counter[str]:
    # By amount, not by block: a buffer that is replaced in every step is held all the same.
    return _by_site(snapshot.at_peak, renames) & _by_site(snapshot.between_steps, renames)


def _main_call_path(a: Counter[CallPath], b: Counter[CallPath]) -> CallPath:
    less, more = (a, b) if a.total() < b.total() else (b, a)
    return max(more, key=lambda path: (more[path] - less[path], path), default=())


def _warnings(a: Snapshot, b: Snapshot) -> list[str]:
    of_a, of_b = _doubts(a), _doubts(b)
    warnings = [f"Both snapshots: {doubt}" for doubt in of_a if doubt in of_b]
    warnings += [f"Snapshot A: {doubt}" for doubt in of_a if doubt not in of_b]
    warnings += [f"Snapshot B: {doubt}" for doubt in of_b if doubt not in of_a]
    if {min(a.steps, 2), min(b.steps, 2)} == {1, 2}:
        warnings.append(
            "One snapshot covers a single step and the other several. A run's first step has no "
            "optimizer state beside its activations, so the two peaks may not be alike."
        )
    return warnings


def _doubts(snapshot: Snapshot) -> list[str]:
    unknown = sum(
        holding.requested_bytes
        for holding in snapshot.at_peak.holdings
        if holding.label in (BEFORE_HISTORY, NO_STACK)
    )
    share = unknown / max(snapshot.peak_allocated_bytes, 1)
    if share < NOTABLE_SHARE:
        return list(snapshot.warnings)
    return [*snapshot.warnings, f"{share:.0%} of the peak has no stack, so no site gets the blame."]
