"""Splits the difference between two peaks of allocated memory by the code that holds it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec import Struct

from stepdiff.analyze.ledger import CallPath, Column, Ledger, Row, Stacks
from stepdiff.analyze.memory.holders import HolderRow, holder_rows, holder_warnings
from stepdiff.analyze.renames import Move, formerly, moves
from stepdiff.read.source_paths import matching_paths
from stepdiff.records.recordings.site import Frame, Site
from stepdiff.records.recordings.snapshot import (
    BEFORE_HISTORY,
    NO_STACK,
    ROUNDING,
    Moment,
    Snapshot,
)

NOTABLE_SHARE = 0.05  # of a peak, without a stack, is worth a warning


class MemoryRow(Row, frozen=True, kw_only=True):
    """The bytes that one site holds at each side's peak."""

    held_delta_bytes: int  # the part of the difference that is still there between steps
    call_path: CallPath  # the one that moved most in the row's direction

    a_bytes, b_bytes, delta_bytes = (property(attrgetter(name)) for name in ("a", "b", "delta"))


class MemorySide(Struct, frozen=True):
    peak_bytes: int
    held_bytes: int  # the part of the peak that is still there between steps
    snapshot: Snapshot  # for its reserved memory and its timelines

    @property
    def transient_bytes(self) -> int:
        return self.peak_bytes - self.held_bytes


@dataclass(frozen=True, kw_only=True)
class MemoryLedger(Ledger[MemoryRow]):
    """The gap between two peaks, with a row for each site that differs."""

    unit, is_exact = "bytes", True
    columns = (
        Column("a", "Before", "amount"),
        Column("b", "After", "amount"),
        Column("held_delta_bytes", "Change between steps", "change"),
        Column("formerly", "Formerly in", "code"),
    )
    json_keys = (
        *("site", "delta_bytes", "a_bytes", "b_bytes", "held_delta_bytes"),
        *("call_path", "formerly"),
    )

    a: MemorySide
    b: MemorySide
    holders: list[HolderRow] | None  # the same gap by path; None unless both sides recorded it

    gap_bytes = Ledger.gap

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"holders": self.holders}


def memory_ledger(a: Snapshot, b: Snapshot) -> MemoryLedger:
    renames = matching_paths(_paths(a), _paths(b))
    peak_a, peak_b = (_by_call_path(side.at_peak, renames) for side in (a, b))
    held_a, held_b = (_held(side, renames) for side in (a, b))
    before, after = (Counter({s: n.total() for s, n in side.items()}) for side in (peak_a, peak_b))
    moved = _moves((a, b), (_stacks(peak_a), _stacks(peak_b)), renames)
    for move in moved:
        for amounts in (before, held_a):
            amount = min(round(move.amount), amounts[move.old])
            amounts.update({move.old: -amount, move.new: amount})
    rows = [
        MemoryRow(
            site=Site(site),
            a=before[site],
            b=after[site],
            delta=after[site] - before[site],
            held_delta_bytes=held_b[site] - held_a[site],
            call_path=_main_call_path(peak_a[site], peak_b[site], after[site] > before[site]),
            formerly=formerly(moved, site),
        )
        for site in before.keys() | after.keys()
        if before[site] != after[site]
    ]
    return MemoryLedger(
        rows=sorted(rows, key=lambda row: (-row.delta, row.site)),
        whole_a=a.peak_allocated_bytes,
        whole_b=b.peak_allocated_bytes,
        warnings=[*_warnings(a, b), *holder_warnings(a, b)],
        read_stacks=lambda: (_stacks(peak_a), _stacks(peak_b)),
        a=MemorySide(a.peak_allocated_bytes, held_a.total(), a),
        b=MemorySide(b.peak_allocated_bytes, held_b.total(), b),
        holders=holder_rows(a, b, renames),
    )


def _moves(
    sides: Sequence[Snapshot], at_peak: Sequence[Stacks], renames: dict[str, str]
) -> list[Move]:
    """A function that holds nothing at one side's peak is not gone, if it allocates at any time."""
    for side, stacks in zip(sides, at_peak, strict=True):
        stacks["", tuple(_name(frame, renames) for frame in side.functions)] = 0
    moved = moves(at_peak[0], at_peak[1], alike=0)
    # Where it is not known which functions allocate, only a sure match counts.
    return moved if all(side.functions for side in sides) else [m for m in moved if m.is_whole]


def _stacks(sites: dict[str, Counter[CallPath]]) -> Stacks:
    return Counter(
        {(site, path or (site,)): n for site in sites for path, n in sites[site].items()}
    )


def bytes_by_site(moment: Moment) -> dict[str, int]:
    """Sum one moment, such as `snapshot.between_steps`, by site, the largest first."""
    return dict(_by_site(moment, {}).most_common())


def _paths(snapshot: Snapshot) -> set[str]:
    holdings = snapshot.at_peak.holdings + snapshot.between_steps.holdings
    frames = (frame for holding in holdings for frame in holding.stack)
    return {frame.path for frame in frames if frame.origin == "program"}


def _name(frame: Frame, renames: dict[str, str]) -> str:
    return frame._replace(path=renames.get(frame.path, frame.path)).site


def _by_call_path(moment: Moment, renames: dict[str, str]) -> dict[str, Counter[CallPath]]:
    name = partial(_name, renames=renames)
    sites: dict[str, Counter[CallPath]] = defaultdict(Counter)
    for holding in moment.holdings:
        site = name(holding.charged) if holding.charged else holding.label
        sites[site][tuple(map(name, holding.stack))] += holding.requested_bytes
    sites[ROUNDING][()] += moment.rounding_bytes
    return sites


def _by_site(moment: Moment, renames: dict[str, str]) -> Counter[str]:
    return Counter({site: paths.total() for site, paths in _by_call_path(moment, renames).items()})


def _held(snapshot: Snapshot, renames: dict[str, str]) -> Counter[str]:
    # By amount, not by block: a buffer that is replaced in every step is held all the same.
    return _by_site(snapshot.at_peak, renames) & _by_site(snapshot.between_steps, renames)


def _main_call_path(a: Counter[CallPath], b: Counter[CallPath], grew: bool) -> CallPath:
    less, more = (a, b) if grew else (b, a)
    return max(more, key=lambda path: (more[path] - less[path], path), default=())


def _warnings(a: Snapshot, b: Snapshot) -> list[str]:
    of_a, of_b = _caveats(a), _caveats(b)
    warnings = [f"Both snapshots: {caveat}" for caveat in of_a if caveat in of_b]
    warnings += [f"Snapshot A: {caveat}" for caveat in of_a if caveat not in of_b]
    warnings += [f"Snapshot B: {caveat}" for caveat in of_b if caveat not in of_a]
    if {min(a.steps, 2), min(b.steps, 2)} == {1, 2}:
        warnings.append(
            "One snapshot covers a single step and the other several. A run's first step has no "
            "optimizer state beside its activations, so the two peaks may not be alike."
        )
    return warnings


def _caveats(snapshot: Snapshot) -> list[str]:
    unknown = sum(
        holding.requested_bytes
        for holding in snapshot.at_peak.holdings
        if holding.label in (BEFORE_HISTORY, NO_STACK)
    )
    share = unknown / max(snapshot.peak_allocated_bytes, 1)
    if share < NOTABLE_SHARE:
        return list(snapshot.warnings)
    return [*snapshot.warnings, f"{share:.0%} of the peak has no stack, so no site gets the blame."]
