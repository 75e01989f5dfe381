"""The difference between two sides along the model, against what rounding does there."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from stepdiff.analyze.accuracy.judgement import AGREES_WITHIN
from stepdiff.analyze.accuracy.numbers import LedgerRow
from stepdiff.report.charts.canvas import INK, MUTED, canvas, chart, key, seaborn, wrapped
from stepdiff.report.labels import Label

_PASSES = {"input": "forward"}


@chart("numbers")
def numbers_chart(rows: Sequence[LedgerRow], first: LedgerRow | None, arm: Label) -> Axes:
    """Each phase has the same width, with its modules in the order in which they ran."""
    (axes,) = canvas(2.7, left=0.2)
    order = list(dict.fromkeys(_phase(row) for row in rows))
    rows = sorted(rows, key=lambda row: order.index(_phase(row)))
    sizes = [len(list(group)) for _, group in groupby(rows, _phase)]
    x = np.concatenate(
        [n + 0.04 + 0.92 * (np.arange(size) + 0.5) / size for n, size in enumerate(sizes)]
    )
    seen, floor = np.array([(row.relative, row.floor) for row in rows]).T
    known = np.log10([value for value in (*seen, *floor) if 0 < value < np.inf] or [1e-7])
    low, high = np.floor(max(known.min(), -10)), np.ceil(known.max() + 0.5)
    zero = low - max(1, (high - low) / 8)

    def height(values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.where(values == 0, zero, np.log10(values).clip(low, high))

    bands = {
        f"Up to {AGREES_WITHIN} times that": (AGREES_WITHIN, "#e6e8eb"),
        "What rounding does": (1, "#b8bfc7"),
    }
    widths = np.repeat([0.92 / size for size in sizes], sizes)
    for times, colour in bands.values():
        tops = np.nan_to_num(height(floor * times) - zero)
        axes.bar(x, tops, widths, zero, color=colour, lw=0, antialiased=False)
    size = 22 if len(rows) < 150 else 9
    seaborn().scatterplot(x=x, y=height(seen), color=arm.colour, s=size, lw=0, ax=axes, zorder=3)
    entries: list[tuple[Any, str]] = [
        (Line2D([], [], color=arm.colour, marker="o", ls=""), arm.title)
    ]
    entries += [(Patch(color=colour), name) for name, (_, colour) in reversed(bands.items())]
    if first:
        at = rows.index(first)
        (ring,) = axes.plot(x[at], height(seen)[at], "o", ms=12, mfc="none", mec=INK, zorder=4)
        entries.append((ring, wrapped(f"First: {first.module or 'the model'}", 50)))
    powers = np.arange(high, low - 1, -((high - low) // 6 + 1))
    axes.set_yticks([zero, *powers], ["identical", *(f"1e{p:.0f}" if p else "1" for p in powers)])
    axes.set_xticks(np.arange(len(order)) + 0.5, order, fontsize="small")
    axes.vlines(range(1, len(order)), zero, high, MUTED, lw=0.6)
    axes.grid(False, axis="x")
    axes.set(xlim=(0, len(order)), ylim=(zero - (high - zero) / 30, high + (high - zero) / 30))
    axes.set(xlabel="Modules, in the order of execution", ylabel="Relative difference")
    key(axes, entries)
    return axes


def _phase(row: LedgerRow) -> str:
    return _PASSES.get(row.phase, row.phase)
