"""Figures with a line for each arm: the loss over the steps, and a sweep over releases."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, MaxNLocator

from stepdiff.analyze.series import Series
from stepdiff.analyze.sweeps import SweepPoint
from stepdiff.report.charts.canvas import INK, canvas, chart, percent, wrapped
from stepdiff.report.labels import COLOURS, Label

MOST_POINTS = 2000
_MARKERS = "os^vD<>"


@chart("loss")
def loss_chart(arms: Sequence[tuple[Label, Series]]) -> Figure:
    """The first arm is the reference."""
    figure = canvas(4.3 + 0.2 * ((len(arms) + 1) // 2))
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    reference = arms[0][1]
    for (arm, run), marker in zip(arms, cycle(_MARKERS)):
        style = {"color": arm.colour, "lw": 1, "ms": 4, "mfc": "none"}
        style |= {"marker": marker} if len(run.iteration) <= 60 else {}
        top.plot(*_thinned(run.iteration, run.loss), label=wrapped(arm.title, 40, 1), **style)
        if run is not reference:
            steps, mine, theirs = np.intersect1d(run.iteration, reference.iteration, True, True)
            with np.errstate(all="ignore"):
                relative = run.loss[mine] / reference.loss[theirs] - 1
            bottom.plot(*_thinned(steps, relative), **style)
    top.set_ylabel("Loss")
    top.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    bottom.axhline(0, color=arms[0][0].colour, lw=1)
    bottom.yaxis.set_major_formatter(FormatStrFormatter("%.2g"))
    bottom.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    bottom.set(xlabel="Iteration", ylabel="Relative\ndeviation")
    for axes in (top, bottom):
        axes.grid(axis="y")
    return figure


def _thinned(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    stride = max(len(x) // MOST_POINTS, 1)
    return x[::stride], y[::stride]


@chart("releases")
def sweep_chart(
    releases: Sequence[str],
    lines: Sequence[tuple[str, Sequence[SweepPoint]]],
    colours: Mapping[str, str],
    what: str,
) -> Figure:
    """The first world's points are joined by lines, and the others' are set beside them."""
    figure = canvas(4.2)
    axes = figure.subplots()
    axes.axhline(0, color=COLOURS["baseline"], lw=0.8, ls="--")
    for number, ((world, points), marker) in enumerate(zip(lines, cycle("oDs^"))):
        for sweep, colour in colours.items():
            own = [point for point in points if point.sweep == sweep]
            ran = [(releases.index(p.release), p.change) for p in own if p.change is not None]
            style = {"ls": "", "mfc": "none", "ms": 9, "mew": 1.5} if number else {"ms": 5}
            if ran:
                name = wrapped(f"{sweep}: {world}", 42, 1)
                axes.plot(*zip(*ran, strict=True), marker=marker, color=colour, label=name, **style)
    failed = {p.release for p in lines[0][1] if p.change is None}
    names = [wrapped(release, 12, 1) + "*" * (release in failed) for release in releases]
    axes.set_xticks(range(len(releases)), names, rotation=45 * (len(releases) > 9), color=INK)
    axes.set_xlabel("Release" + "; * a missing point is a run that failed" * bool(failed))
    axes.set_ylabel(f"{what}\nagainst the baseline")
    axes.yaxis.set_major_formatter(percent)
    axes.grid(axis="y")
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0)
    return figure
