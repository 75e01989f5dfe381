"""A ledger as a waterfall, from no difference to the whole gap."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from stepdiff.analyze.ledger import Row
from stepdiff.analyze.units import Scale
from stepdiff.records.site import Site
from stepdiff.report.charts.canvas import INK, MUTED, chart, note_beside, rows_canvas
from stepdiff.report.labels import COLOURS
from stepdiff.report.text import shorten


@chart("ledger")
def waterfall_chart(bars: Sequence[Row], scale: Scale, what: str) -> Figure:
    figure, axes = rows_canvas([""] * (len(bars) + 1), 0.33)
    names = [*(_two_lines(bar.site) for bar in bars), "the gap"]
    axes.set_yticks(range(len(names)), names, fontsize=8.5, linespacing=0.95)
    gap = sum(bar.delta for bar in bars)
    unit = scale.unit_for(max(abs(gap), *(abs(bar.delta) for bar in bars)))
    level = 0.0
    for row, bar in enumerate(bars):
        # A row has the colour of the side that spends more there.
        colour = COLOURS["candidate" if bar.delta > 0 else "baseline"]
        width = bar.delta / unit.size
        axes.barh(row, width, 0.66, left=level, color=colour, alpha=0.35 if bar.noise else 1)
        level += width
        axes.plot([level, level], [row - 0.33, row + 1.33], color=MUTED, lw=0.6)
        note_beside(axes, row, unit.show(bar.delta, signed=True))
    axes.barh(len(bars), level, 0.66, color=INK)
    note_beside(axes, len(bars), unit.show(gap, signed=True))
    axes.axvline(0, color=MUTED, lw=0.8)
    axes.use_sticky_edges = False
    axes.margins(x=0.02)
    axes.set_xlabel(f"{what}, {unit.label}")
    return figure


def _two_lines(site: Site) -> str:
    name = " ".join(site.short.split())
    file, separator, function = name.partition(".py:")
    if len(name) <= 38 or not separator:
        return shorten(name, 38)
    return f"{shorten(file, 34)}.py:\n{shorten(function, 38)}"
