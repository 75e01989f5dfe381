"""Figures of memory."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stepdiff.analyze.ledger import Row
from stepdiff.analyze.units import Scale, Share
from stepdiff.records.recordings.snapshot import Timeline
from stepdiff.report.charts.canvas import INK, canvas, chart, curves, key, layers, rows, wrapped
from stepdiff.report.labels import Label


@chart("peaks")
def peaks_chart(arms: Sequence[tuple[Label, float, float]], scale: Scale) -> Axes:
    """Draw each arm's bytes between steps and at its peak. The baseline must come first."""
    labels, (held, peaks) = [arm[0] for arm in arms], np.array([arm[1:] for arm in arms]).T
    unit = scale.unit_for(max(peaks))
    changes = [
        "",
        *("" if unit.whole else f" ({Share(p / peaks[0] - 1).signed})" for p in peaks[1:]),
    ]
    notes = [unit.show(peak) + change for peak, change in zip(peaks, changes, strict=True)]
    axes, y = rows([arm.title for arm in labels], notes)
    parts = {"held between steps": held / unit.size, "added at the peak": peaks / unit.size}
    layers(axes, y, labels, parts)
    axes.vlines([peaks[0] / unit.size] * len(y), y - 0.12, y + 0.12, INK, lw=1.2)
    axes.set_xlabel(f"Peak allocated, {unit.label}\nThe upright line is the baseline's peak")
    return axes


@chart("memory-over-a-step")
def timeline_chart(
    sides: Sequence[tuple[Label, Timeline]], scale: Scale, grown: Sequence[Row] = ()
) -> Axes:
    """The baseline is a filled shape, which a fix cannot hide. What exceeds its peak is tinted,
    and labelled with the first of `grown`, the ledger's suspects."""
    (axes,), lines = canvas(2.9), []
    peaks = [timeline.peak.allocated_bytes for _, timeline in sides]
    unit = scale.unit_for(max(peaks))
    for (arm, timeline), dashes in zip(sides, cycle(["", "-", (0, (2.5, 1)), ":"])):
        x, y = np.array([(p.position, p.allocated_bytes / unit.size) for p in timeline.points]).T
        lines.append((pd.Series(y, x), {"color": arm.colour, "lw": 1.3, "ls": dashes}))
    (before, after, *_), (first, second) = [y for y, _ in lines], [s[0].colour for s in sides[:2]]
    area = axes.fill_between(before.index, before, fc=(first, 0.3), ec=first, lw=0.5)
    names = [f"{a.title}: peak {unit.show(n)}" for (a, _), n in zip(sides, peaks, strict=True)]
    key(axes, list(zip([area, *curves(axes, lines[1:])], names, strict=True)))
    a, b = np.array(peaks[:2]) / unit.size
    axes.fill_between(after.index, a, after, after > a, True, fc=(second, 0.3), lw=0)
    axes.hlines([a, b], 0, 1.06, [first, second], ":", lw=1)
    arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 0, "shrinkB": 0, "lw": 1.5}
    axes.annotate("", (1.035, b), (1.035, a), arrowprops=arrow)
    top, gap = max(peaks) / unit.size or 1, scale(peaks[1] - peaks[0]).signed
    axes.text(1.06, 1.02 * top, gap, ha="right", va="bottom", size=12.5, weight="bold")
    headroom = 1.13
    if grown and b > a:
        site = wrapped(grown[0].site.rpartition("/")[2], 34)
        text = f"{unit.show(grown[0].delta, signed=True)} at the peak, from\n{site}"
        _label_block(axes, text, after, (a + b) / 2, 1.13 * top)
        headroom = 1.24 + 0.11 * text.count("\n")
    axes.set(xlim=(0, 1.06), ylim=(0, headroom * top), ylabel=f"Allocated, {unit.label}")
    axes.set_xlabel("Progress through one step, in allocations and frees")
    axes.xaxis.set_major_formatter("{x:.0%}")
    return axes


def _label_block(axes: Axes, text: str, curve: pd.Series, level: float, height: float) -> None:
    """Write the text at `height`, with a line to the nearest place where the curve tops `level`."""
    start = 0.2
    end = min(curve.index[curve >= level], key=lambda x: abs(x - start), default=curve.idxmax())
    axes.text(0.01, height, text, va="bottom", bbox={"fc": "white", "lw": 0, "pad": 0.3})
    axes.plot([start, end], [height, level], color=INK, lw=0.8, marker=".", markevery=[1])
