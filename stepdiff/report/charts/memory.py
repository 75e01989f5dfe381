"""Figures of memory."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from stepdiff.analyze.units import Scale, Share
from stepdiff.records.snapshot import Timeline
from stepdiff.report.charts.canvas import (
    INK,
    MUTED,
    canvas,
    chart,
    note_beside,
    rows_canvas,
    wrapped,
)
from stepdiff.report.labels import Label


@chart("peaks")
def peaks_chart(arms: Sequence[tuple[Label, float, float]], scale: Scale) -> Figure:
    """Each arm with the bytes that it holds between steps and its peak, the baseline first."""
    figure, axes = rows_canvas([arm.title for arm, _, _ in arms])
    figure.set_figheight(figure.get_figheight() + 0.2)
    unit = scale.unit_for(max(peak for _, _, peak in arms))
    baseline, _, first_peak = arms[0]
    for row, (arm, held, peak) in enumerate(arms):
        axes.barh(row, peak / unit.size, 0.62, color=arm.colour, alpha=0.45)
        axes.barh(row, held / unit.size, 0.62, color=arm.colour)
        change = f"  {Share(peak / first_peak - 1).signed}" if row and not unit.whole else ""
        note_beside(axes, row, unit.show(peak) + change)
    axes.axvline(first_peak / unit.size, color=baseline.colour, lw=1, ls="--")
    key = [
        Patch(color=MUTED, label="held between steps"),
        Patch(color=MUTED, alpha=0.45, lw=0, label="added at the peak"),
    ]
    axes.legend(handles=key, loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    axes.set_xlabel(f"Peak allocated, {unit.label}")
    return figure


@chart("memory-over-a-step")
def timeline_chart(sides: Sequence[tuple[Label, Timeline]], scale: Scale) -> Figure:
    figure = canvas(4.0)
    axes = figure.subplots()
    highest = max(timeline.peak.allocated_bytes for _, timeline in sides)
    unit = scale.unit_for(highest)
    for arm, timeline in sides:
        x = [point.position for point in timeline.points]
        y = [point.allocated_bytes / unit.size for point in timeline.points]
        peak = timeline.peak
        name = f"{wrapped(arm.title, 60, 1)}: peak {unit.show(peak.allocated_bytes)}"
        axes.plot(x, y, color=arm.colour, lw=1.4, label=name)
        axes.plot(peak.position, peak.allocated_bytes / unit.size, "o", color=arm.colour, mec=INK)
    axes.set_ylim(0, 1.06 * highest / unit.size or 1)
    axes.grid(axis="y")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Progress through the step, counted in allocations and frees")
    axes.set_ylabel(wrapped(f"Allocated, {unit.label}", 24))
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
    return figure
