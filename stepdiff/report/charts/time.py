"""Figures of step time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stepdiff.analyze.time.ledger import GpuSplit
from stepdiff.analyze.units import Change, Scale, Share
from stepdiff.records.recordings.log import Floats
from stepdiff.report.charts.canvas import INK, bars, chart, key, layers, percent, rows, seaborn
from stepdiff.report.labels import COLOURS, Label

MOST_DOTS = 300  # for one process
OFF_THE_SCALE = 1.6  # times the slowest process's median
_DOTS = {"x": "x", "y": "y", "hue": "kind", "palette": COLOURS, "legend": False, "lw": 0}


@chart("steps")
def steps_chart(arms: Sequence[tuple[Label, Sequence[Floats]]], scale: Scale) -> Axes:
    height = min(0.1 + 0.05 * max(len(processes) for _, processes in arms), 0.7)
    axes, middles = rows([arm.title for arm, _ in arms], [""] * len(arms), height)
    runs = pd.DataFrame(
        {"kind": arm.kind, "y": y + height * ((n + 0.5) / len(processes) - 0.5)}
        | {"x": steps[:: -(-len(steps) // MOST_DOTS)], "median": np.median(steps)}
        for y, (arm, processes) in zip(middles, arms, strict=True)
        for n, steps in enumerate(processes)
    )
    unit, edge = scale.unit_for(runs["median"].max()), OFF_THE_SCALE * runs["median"].max()
    dots = runs.explode("x").astype({"x": float})
    is_cut, dots["x"] = dots.x > edge, dots.x.clip(upper=edge) / unit.size
    seaborn().scatterplot(dots[~is_cut], s=14, alpha=0.6, ax=axes, **_DOTS)
    axes.scatter(dots.x[is_cut], dots.y[is_cut], 20, INK, marker=">")
    axes.scatter(runs["median"] / unit.size, runs.y, 40, INK, marker="|")
    hint = "A line of dots is one run, and the bar its median"
    if any(is_cut):
        hint += "\n▶ is off the scale"
    axes.set(xlabel=f"Step time, {unit.label}\n{hint}")
    key(axes, [], [arm for arm, _ in arms])
    return axes


@chart("changes")
def changes_chart(
    arms: Sequence[tuple[Label, Change]],
    quoted: tuple[str, Share] | None = None,
    parts: Sequence[tuple[str, Share]] = (),
) -> Axes:
    """Draw the gap as someone else `quoted` it, then each arm's, then the `parts` of the gap."""
    above = [quoted] if quoted else []
    named = [*above, *((arm.title, change.value) for arm, change in arms), *parts]
    axes, y = rows([name for name, _ in named], [share.signed for _, share in named], 0.16)
    y_quoted, y_arms, y_parts = np.split(y, [len(above), len(above) + len(arms)])
    values = [(arm.kind, *change[:3]) for arm, change in arms]
    frame = pd.DataFrame(values, columns=["kind", "x", "low", "high"]).assign(y=y_arms)
    axes.axvline(0, color=COLOURS["baseline"], lw=1.2)
    axes.hlines(y_arms, frame.low, frame.high, frame.kind.map(COLOURS), lw=3)
    seaborn().scatterplot(frame, s=110, zorder=3, ax=axes, **_DOTS)
    hollow: Any = {"facecolors": "white", "edgecolors": COLOURS["candidate"], "lw": 2, "zorder": 3}
    axes.scatter([share for _, share in above], y_quoted, 80, **hollow)
    if parts:
        shares = np.array([share for _, share in parts])
        sides = [COLOURS["candidate" if share > 0 else "baseline"] for share in shares]
        axes.use_sticky_edges = False
        bars(axes, y_parts, shares.cumsum() - shares, shares.cumsum(), sides)
    left, right = axes.get_xlim()  # a wild interval runs off the edge
    axes.set_xlim(max(left, -1), min(right, 1 + max(abs(share) for _, share in named)))
    axes.xaxis.set_major_formatter(percent)
    hint = "\nThe bars split the gap by function" if parts else ""
    axes.set_xlabel(f"Step time against the baseline, with its 95% interval{hint}")
    key(axes, [], [arm for arm, _ in arms])
    return axes


@chart("host-and-gpu")
def gpu_chart(sides: Sequence[tuple[Label, GpuSplit]]) -> Axes:
    ms = [(gpu.compute_ms, gpu.exposed_communication_ms, gpu.idle_ms) for _, gpu in sides]
    talking = "or waiting" if any(gpu.untold_ms for _, gpu in sides) else "only"
    frame = pd.DataFrame(ms, columns=["GPU computing", f"GPU communicating {talking}", "GPU idle"])
    notes = [f"busy {sum(parts[:2]):,.1f} of {sum(parts):,.1f} ms" for parts in ms]
    axes, y = rows([arm.title for arm, _ in sides], notes)
    ends = frame.loc[:, frame.any()].cumsum(axis=1)
    layers(axes, y, [arm for arm, _ in sides], {part: ends[part].to_numpy() for part in ends})
    axes.set_xlabel("Step time, ms")
    return axes
