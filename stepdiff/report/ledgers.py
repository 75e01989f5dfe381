"""The two ledgers as figures and tables, for a case and for two folders alike."""

import gzip
from collections.abc import Callable, Mapping
from typing import NamedTuple

from markupsafe import Markup

from stepdiff.analyze.memory.ledger import MemoryLedger, MemoryRow, MemorySide
from stepdiff.analyze.time.ledger import REMAINDER, TimeLedger, TimeRow, TimeSide
from stepdiff.analyze.units import Scale, Share, Unit
from stepdiff.report.charts.memory import timeline_chart
from stepdiff.report.charts.time import gpu_chart
from stepdiff.report.charts.waterfall import Bar, waterfall_chart
from stepdiff.report.labels import Label
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import (
    block,
    code,
    count,
    listed,
    md,
    render,
    short_site,
    shorten,
    site,
    small,
    table,
)

TIME_ROWS, MEMORY_ROWS, CALL_PATHS = 12, 7, 3
NOTABLE = 0.05  # of the gap: a smaller row is no suspect
NEGLIGIBLE = 0.0005  # of the step
_PACE = {"host": "The host", "gpu": "The GPU", "both": "Neither the host nor the GPU alone"}


class Pair(NamedTuple):
    """The two sides of a ledger, and what is known of the gap between them."""

    a: Label
    b: Label
    scale: Scale
    where: str
    grew: bool  # beyond doubt; otherwise no row is blamed
    confirmed: Mapping[str, Markup] = {}  # sites, with the intervention that shows each

    def standing(self, name: str, share: float) -> Markup | str:
        if not self.grew or share < NOTABLE or name.startswith("("):
            return ""
        return Markup("**confirmed**") if name in self.confirmed else "suspect"


def time_ledger_text(
    sheet: Sheet,
    ledger: TimeLedger,
    pair: Pair,
    stacks: tuple[str, str],
    control: TimeLedger | None = None,
) -> Markup:
    visible = sum(abs(row.delta_ms) > NEGLIGIBLE * ledger.a.step_ms for row in ledger.rows)
    rows = ledger.largest(min(max(visible, 1), TIME_ROWS))
    unit = pair.scale.unit_for(0)
    first = next(iter(ledger.suspects()), None) if pair.grew else None
    title = _title((first.site, first.delta_ms) if first else None, ledger.gap_ms, pair.scale)
    bars = [Bar(row.site, row.delta_ms, row.noise) for row in rows]
    chart = waterfall_chart(bars, pair.scale, "Change in step time", title, pair.where)
    total = ["the gap", md("**{}**", unit.show(ledger.gap_ms, True)), "", "", "", ""]
    return render(
        "time_ledger",
        ledger=ledger,
        pair=pair,
        unit=unit,
        pace=_pace(sheet, ledger, pair),
        waterfall=sheet.figure("time-ledger", chart),
        rows=table(
            ["Site", "Own time", "With callees", "Calls before", "Calls after", "Standing"],
            [*(_time_row(row, ledger, pair, unit) for row in rows), total],
        ),
        phases=_phases(ledger, pair, control),
        sides=_time_sides(ledger, pair),
        paths=[row for row in rows if row.site != REMAINDER],
        stacks=[
            sheet.attach(f"stacks-{side.role}", ".folded.gz", _packed(text))
            for side, text in zip((pair.a, pair.b), stacks, strict=True)
        ],
    )


def _packed(text: str) -> bytes:
    """Megatron's stacks come to megabytes as text."""
    return gzip.compress(text.encode(errors="replace"), mtime=0)


def _title(first: tuple[str, float] | None, gap: float, scale: Scale) -> str:
    if not first:
        return f"The rows add up to {scale(gap).signed}: no increase is shown, so none is blamed"
    name, delta = shorten(short_site(first[0]), 80), first[1]
    return f"Largest row: {name}, with {delta / gap:.0%} of the gap"


def _time_row(row: TimeRow, ledger: TimeLedger, pair: Pair, unit: Unit) -> list[object]:
    if row.site == REMAINDER:
        return ["all other sites", unit.show(row.delta_ms, True), "", "", "", ""]
    kernels = listed(code(shorten(name, 60)) for name in row.kernels)
    name = md("{}<br>{}", site(row.site), small(md("kernels: {}", kernels)))
    share = row.delta_ms / ledger.gap_ms if pair.grew else 0
    return [
        name if kernels else site(row.site),
        unit.show(row.delta_ms, True),
        unit.show(row.with_callees_ms, True),
        calls(row.calls_a),
        calls(row.calls_b),
        "noise" if row.noise else pair.standing(row.site, share),
    ]


def calls(number: float) -> str:
    return f"{number:,.1f}".removesuffix(".0")


def _pace(sheet: Sheet, ledger: TimeLedger, pair: Pair) -> Markup | str:
    if pair.scale.baseline or not (ledger.a.gpu and ledger.b.gpu):
        return ""
    busy = f"{ledger.b.gpu.busy_ms / ledger.b.step_ms:.0%}"
    title = f"{_PACE[ledger.b.pace]} sets the pace: the GPU is busy for {busy} of the step"
    if ledger.a.pace != ledger.b.pace:
        title += f" in {pair.b.title}"
    sides = [(pair.a, ledger.a.gpu), (pair.b, ledger.b.gpu)]
    return sheet.figure("host-and-gpu", gpu_chart(sides, title, pair.where))


def _phases(ledger: TimeLedger, pair: Pair, control: TimeLedger | None) -> Markup:
    show = pair.scale.unit_for(ledger.a.step_ms).show
    noise = {row.phase: show(row.delta_ms, True) for row in control.phases} if control else {}
    return table(
        ["Phase", pair.a.text, pair.b.text, "Change", "The control's change"],
        (
            [
                row.phase,
                show(row.a_ms),
                show(row.b_ms),
                show(row.delta_ms, True),
                noise.get(row.phase),
            ]
            for row in ledger.phases
        ),
    )


def _time_sides(ledger: TimeLedger, pair: Pair) -> Markup:
    show = pair.scale.unit_for(ledger.a.step_ms).show
    facts: dict[str, Callable[[TimeSide], str | None]] = {
        "step without the profiler": lambda side: show(side.step_ms) if side.inflation else None,
        "step under the profiler": lambda side: show(side.profiled_ms),
        "inflation": lambda side: Share(side.inflation - 1).signed if side.inflation else None,
        "profiled step, less the profiler's cost per call": lambda side: (
            show(side.corrected_ms) if side.inflation else None
        ),
        "calls in a step": lambda side: f"{side.calls:,.0f}",
        "kernels in a step": lambda side: f"{side.gpu.kernels:,.0f}" if side.gpu else None,
        "cost of the stand-in collectives": lambda side: (
            show(side.stand_ins_ms) if side.stand_ins_ms else None
        ),
    }
    rows = ([name, fact(ledger.a), fact(ledger.b)] for name, fact in facts.items())
    return table(["", pair.a.text, pair.b.text], (row for row in rows if any(row[1:])))


def memory_ledger_text(sheet: Sheet, ledger: MemoryLedger, pair: Pair) -> Markup:
    largest = sorted(ledger.rows, key=lambda row: -abs(row.delta_bytes))[:MEMORY_ROWS]
    rows = [row for row in ledger.rows if row in largest]
    rest = [row for row in ledger.rows if row not in largest]
    if rest:
        rows.append(_sum_of(rest, f"({count(len(rest), 'other site')})"))
    unit = pair.scale.unit_for(max((max(row.a_bytes, row.b_bytes) for row in rows), default=0))
    return render(
        "memory_ledger",
        ledger=ledger,
        pair=pair,
        unit=unit,
        timeline=_timeline(sheet, ledger, pair),
        waterfall=_memory_waterfall(sheet, ledger, rows, pair) if rows else "",
        rows=table(
            ["Site", "Before", "After", "Change", "Held between steps", "In bytes", "Standing"],
            [
                *(_memory_row(row, ledger, pair, unit) for row in rows),
                ["the gap", "", "", *_memory_row(_sum_of(rows, "("), ledger, pair, unit)[3:]],
            ],
        ),
        sides=_memory_sides(ledger, pair),
        paths=[
            (row.site, block("\n".join(shorten(frame, 200) for frame in row.call_path[-14:])))
            for row in largest[:CALL_PATHS]
            if row.call_path
        ],
    )


def _sum_of(rows: list[MemoryRow], name: str) -> MemoryRow:
    a, b = sum(row.a_bytes for row in rows), sum(row.b_bytes for row in rows)
    return MemoryRow(name, a, b, sum(row.held_delta_bytes for row in rows), ())


def _memory_row(row: MemoryRow, ledger: MemoryLedger, pair: Pair, unit: Unit) -> list[object]:
    return [
        row.site.strip("()") if row.site.startswith("(") else site(row.site),
        unit.show(row.a_bytes),
        unit.show(row.b_bytes),
        unit.show(row.delta_bytes, True),
        unit.show(row.held_delta_bytes, True),
        None if unit.whole else f"{row.delta_bytes:+,}",
        pair.standing(row.site, row.delta_bytes / ledger.gap_bytes if pair.grew else 0),
    ]


def _memory_waterfall(
    sheet: Sheet, ledger: MemoryLedger, rows: list[MemoryRow], pair: Pair
) -> Markup:
    first = (ledger.rows[0].site, ledger.rows[0].delta_bytes) if pair.grew else None
    title = _title(first, ledger.gap_bytes, pair.scale)
    bars = [Bar(row.site, row.delta_bytes) for row in rows]
    chart = waterfall_chart(bars, pair.scale, "Change at the peak", title, pair.where)
    return sheet.figure("memory-ledger", chart)


def _timeline(sheet: Sheet, ledger: MemoryLedger, pair: Pair) -> Markup | str:
    a, b = ledger.a.snapshot, ledger.b.snapshot
    if not (a.events and b.events):
        return ""
    held = b.between_steps_bytes - a.between_steps_bytes
    title = "The two sides reach the same peak"
    if ledger.gap_bytes:
        within = abs(ledger.gap_bytes - held) > abs(held)
        kind = "arises within the step" if within else "is already there between steps"
        show = pair.scale.unit_for(ledger.gap_bytes).show
        title = f"The gap {kind}: {show(ledger.gap_bytes, True)} at the peak"
        title += f", {show(held, True)} between steps"
    sides = [(pair.a, a.peak_step), (pair.b, b.peak_step)]
    return sheet.figure("memory-over-a-step", timeline_chart(sides, pair.scale, title, pair.where))


def _memory_sides(ledger: MemoryLedger, pair: Pair) -> Markup:
    unit = pair.scale.unit_for(ledger.a.peak_bytes)
    facts: dict[str, Callable[[MemorySide], int]] = {
        "allocated, and held between steps": lambda side: side.held_bytes,
        "allocated, transient": lambda side: side.transient_bytes,
    }
    if not unit.whole:
        facts |= {
            "reserved, in free segments": lambda s: s.snapshot.spare_at_peak.cached_bytes,
            "reserved, in fragments": lambda s: s.snapshot.spare_at_peak.fragment_bytes,
            "reserved, awaiting a stream": lambda s: s.snapshot.spare_at_peak.awaiting_free_bytes,
        }
    rows = ((name, fact(ledger.a), fact(ledger.b)) for name, fact in facts.items())
    return table(
        ["At the peak", pair.a.text, pair.b.text, "Change"],
        (
            [name, unit.show(a), unit.show(b), unit.show(b - a, True)]
            for name, a, b in rows
            if a or b
        ),
    )
