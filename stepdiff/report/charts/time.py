"""Figures of step time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from stepdiff.analyze.time.ledger import GpuSplit
from stepdiff.analyze.units import Change, Scale
from stepdiff.records.log import Floats
from stepdiff.report.charts.canvas import INK, chart, note_beside, percent, rows_canvas
from stepdiff.report.labels import COLOURS, Label

MOST_DOTS = 300  # for one process
OFF_THE_SCALE = 1.6  # times the slowest process's median


@chart("steps")
def steps_chart(arms: Sequence[tuple[Label, Sequence[Floats]]], scale: Scale) -> Figure:
    most = max(len(processes) for _, processes in arms)
    figure, axes = rows_canvas([arm.title for arm, _ in arms], min(0.35 + 0.05 * most, 0.9))
    slowest = max(float(np.median(steps)) for _, processes in arms for steps in processes)
    unit = scale.unit_for(slowest)
    edge, is_cut = OFF_THE_SCALE * slowest / unit.size, False
    for row, (arm, processes) in enumerate(arms):
        axes.axhline(row + 0.5, color="#d1d9e0", lw=0.6)
        gap = 0.7 / len(processes)
        for number, steps in enumerate(processes):
            y = row + gap * (number - (len(processes) - 1) / 2)
            dots = steps[:: -(-len(steps) // MOST_DOTS)] / unit.size
            inside = dots[dots <= edge]
            axes.plot(inside, np.full(len(inside), y), ".", color=arm.colour, alpha=0.5, ms=4)
            if len(inside) < len(dots):
                axes.plot(edge, y, ">", color=arm.colour, ms=4)
                is_cut = True
            half = min(gap / 2, 0.2)
            axes.plot([np.median(steps) / unit.size] * 2, [y - half, y + half], color=INK, lw=1.3)
    key = "a line of dots is one process, and the bar its median"
    axes.set_xlabel(f"Step time, {unit.label}\n{key}{'; > is off the scale' * is_cut}", fontsize=9)
    return figure


@chart("changes")
def changes_chart(arms: Sequence[tuple[Label, Change]]) -> Figure:
    figure, axes = rows_canvas([arm.title for arm, _ in arms])
    axes.axvline(0, color=COLOURS["baseline"], lw=1.2)
    for row, (arm, change) in enumerate(arms):
        if change.has_interval:
            axes.plot([change.low, change.high], [row, row], color=arm.colour, lw=2.5)
        axes.plot(change.value, row, "o", color=arm.colour, ms=8)
        note_beside(axes, row, change.value.signed)
    widest = 1 + max(abs(change.value) for _, change in arms)  # a wild interval runs off the edge
    axes.set_xlim(right=min(axes.get_xlim()[1], widest), left=max(axes.get_xlim()[0], -1))
    axes.xaxis.set_major_formatter(percent)
    axes.locator_params(axis="x", nbins=6, steps=[1, 2, 5, 10])
    axes.set_xlabel("Step time against the baseline, with its 95% interval")
    return figure


@chart("host-and-gpu")
def gpu_chart(sides: Sequence[tuple[Label, GpuSplit]]) -> Figure:
    figure, axes = rows_canvas([arm.title for arm, _ in sides], 0.5)
    talking = "communicating " + ("or waiting" if any(g.untold_ms for _, g in sides) else "only")
    parts = {
        "computing": ([gpu.compute_ms for _, gpu in sides], INK),
        talking: ([gpu.exposed_communication_ms for _, gpu in sides], "#CC79A7"),
        "idle": ([gpu.idle_ms for _, gpu in sides], "#d1d9e0"),
    }
    left = np.zeros(len(sides))
    for name, (ms, colour) in parts.items():
        if any(ms):
            axes.barh(range(len(sides)), ms, 0.6, left=left, color=colour, label=f"GPU {name}")
            left += ms
    for row, (_, gpu) in enumerate(sides):
        note_beside(axes, row, f"busy {gpu.busy_ms:,.1f} of {left[row]:,.1f} ms")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, borderaxespad=0)
    axes.set_xlabel("Step time, ms")
    return figure
