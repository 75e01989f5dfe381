"""Figures with a line for each arm: the loss over the steps, and a sweep over releases."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from stepdiff.analyze.case_results.sweeps import SweepPoint
from stepdiff.analyze.sides.series import Series
from stepdiff.report.charts.canvas import DASHES, canvas, chart, curves, key, percent, wrapped
from stepdiff.report.labels import Label

MOST_POINTS = 2000


@chart("loss")
def loss_chart(arms: Sequence[tuple[Label, Series]]) -> Axes:
    """The first arm is the reference. Curves that coincide take turns with their markers."""
    top, bottom = canvas(1.7, 1.5, left=0.19)
    losses = [pd.Series(run.loss, run.iteration).groupby(level=0).last() for _, run in arms]
    looks = list(zip(arms, np.geomspace(3, 1.2, len(arms)), cycle("osD^vPX<>"), cycle(DASHES)))
    for axes, values in ((top, losses), (bottom, [loss / losses[0] - 1 for loss in losses])):
        lines = []
        for n, ((arm, _), width, marker, dashes) in enumerate(looks):
            logged = (
                losses[n].index if axes is top else losses[n].index.intersection(losses[0].index)
            )
            shown = values[n][logged].iloc[:: len(logged) // MOST_POINTS + 1]
            turn = len(shown) // 24 + 1
            style = {"color": arm.colour, "lw": width, "ls": dashes, "marker": marker, "mew": 0}
            every = (n % 3 * turn, 3 * turn) if len(shown) > 3 else None
            lines.append((shown, style | {"ms": 4 + 2 * width, "markevery": every}))
        samples = curves(axes, lines)
        drawn = (shown for shown, _ in lines if np.isfinite(shown).any())
        for line, shown in zip(axes.lines, drawn, strict=True):
            line.set_data(shown.index, shown.where(np.isfinite(shown)))  # seaborn joins across NaN
    top.set_ylabel("Loss")
    bottom.yaxis.set_major_formatter(lambda x, _: f"{x:.1e}".replace(".0e", "e") if x else "0")
    bottom.locator_params(axis="x", integer=True)
    bottom.set(xlabel="Iteration", ylabel="Relative deviation")
    key(top, list(zip(samples, (arm.title for arm, _ in arms), strict=True)))
    return top


@chart("releases")
def sweep_chart(
    releases: Sequence[str],
    lines: Sequence[tuple[str, Sequence[SweepPoint]]],
    colours: Mapping[str, str],
    what: str,
) -> Axes:
    """The first world's points are joined by lines, and the others' are set beside them."""
    (axes,), drawn = canvas(2.6, left=0.2), {}
    for number, (world, points) in enumerate(lines):
        for (sweep, colour), marker, dashes in zip(colours.items(), cycle("osD^"), cycle(DASHES)):
            own = {releases.index(p.release): p.change for p in points if p.sweep == sweep}
            look = {"marker": marker, "color": colour, "mec": colour}
            style = {"ls": "", "mfc": "none", "ms": 11, "mew": 1.5} if number else {"ls": dashes}
            if set(own.values()) - {None}:
                drawn[f"{sweep}: {world}"] = pd.Series(own), style | look
    key(axes, list(zip(curves(axes, list(drawn.values())), drawn, strict=True)))
    failed = {p.release for p in lines[0][1] if p.change is None}
    names = [wrapped(release, 12, 1) + ("*" if release in failed else "") for release in releases]
    axes.set_xticks(range(len(names)), names, rotation=45 if len(names) < 14 else 90)
    axes.set_xlabel("Release (* a run failed, and has no point)" if failed else "Release")
    axes.set_ylabel(f"{what}\nagainst the baseline")
    axes.yaxis.set_major_formatter(percent)
    return axes
