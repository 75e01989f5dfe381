"""A ledger as a waterfall, from no difference to the whole gap."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from stepdiff.analyze.ledger import REMAINDER, Row
from stepdiff.analyze.units import Scale
from stepdiff.report.charts import canvas
from stepdiff.report.labels import COLOURS


def row_name(row: Row) -> str:
    return "all other functions" if row.site == REMAINDER else row.site.short


@canvas.chart("ledger")
def waterfall_chart(bars: Sequence[Row], scale: Scale, what: str) -> Axes:
    """A row has the colour of the side that spends more there."""
    deltas = np.array([*(bar.delta for bar in bars), sum(bar.delta for bar in bars)])
    unit = scale.unit_for(max(abs(deltas)))
    names = [*map(row_name, bars), "the gap"]
    axes, y = canvas.rows(names, [unit.show(d, True) for d in deltas], 0.14)
    sides = [(COLOURS["candidate" if b.delta > 0 else "baseline"], 1 - 0.6 * b.noise) for b in bars]
    starts = np.array([0, *deltas.cumsum()[:-2], 0]) / unit.size
    canvas.bars(axes, y, starts, starts + deltas / unit.size, [*sides, canvas.INK])
    axes.vlines(deltas.cumsum()[:-1] / unit.size, y[:-1] - 0.08, y[1:] + 0.08, canvas.MUTED, lw=0.6)
    hint = "\nA pale bar is noise" if any(bar.noise for bar in bars) else ""
    axes.set_xlabel(f"{what}, {unit.label}{hint}")
    canvas.key(axes, [])
    return axes
