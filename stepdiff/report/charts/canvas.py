"""What all figures share: size, style, title and key. They are laid out for a phone."""

import io
import textwrap
import warnings
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import Bbox
from PIL import Image, ImageOps

from stepdiff.report import blocks
from stepdiff.report.formats.escape import plain_text
from stepdiff.report.labels import COLOURS, EFFECTS, Label

WIDTH, LINE, LETTERS = 5.0, 0.19, 55  # a line of text, in inches: on a phone, a point is a pixel
INK, MUTED = "#1f2328", "#59636e"
DASHES = ["-", (0, (4, 1.5)), (0, (1.5, 1.2)), (0, (5, 1.5, 1, 1.5))]
_STYLE = {
    "font.family": "DejaVu Sans",  # matplotlib's own, so that every machine draws alike
    "font.size": 11,
    "text.parse_math": False,
    "text.hinting": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.titley": 1,  # or matplotlib measures every label to place a title that is not there
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "legend.borderpad": 0,
}


def seaborn() -> Any:
    """Import seaborn only when a figure is drawn, because that takes seconds."""
    return import_module("seaborn")


def chart(name: str) -> Callable[[Callable[..., Axes]], Callable[..., blocks.Figure]]:
    """Turn a plotting function into one that returns a Figure, which is drawn when it is shown.

    The new function also takes a title and the small print. It ignores the user's matplotlibrc.
    """

    def decorate(plot: Callable[..., Axes]) -> Callable[..., blocks.Figure]:
        def make(*args: Any) -> blocks.Figure:
            *data, title, where = args

            def draw() -> bytes:
                style = ["default", seaborn().axes_style("whitegrid"), _STYLE]
                with matplotlib.style.context(style), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Glyph .* missing from font")
                    return _png(plot(*data).figure, title)

            return blocks.Figure(name, title.replace("`", ""), where, draw)

        return make

    return decorate


def wrapped(text: str, width: int, lines: int = 2) -> str:
    """Wrap a label. The name of a site may break after its file."""
    words = plain_text(text).replace("`", "").replace(".py:", ".py: ")
    text = textwrap.fill(words, width, max_lines=lines, placeholder=" ...", break_on_hyphens=False)
    return text.replace(".py: ", ".py:")


def percent(share: float, _tick: float) -> str:
    return f"{round(100 * share, 6):+g}%" if abs(share) > 1e-9 else "0"


def canvas(*heights: float, left: float = 0.14) -> list[Axes]:
    """Return plots one above the other, with these heights in inches. Labels go around them."""
    figure = Figure(figsize=(WIDTH, sum(heights)), dpi=160)
    figure.subplots_adjust(left, 0, 0.97, 1, hspace=0.15)
    plots = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)
    for axes in plots.flat:
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    return list(plots.flat)


def rows(names: Sequence[str], notes: Sequence[str], height: float = 0.2) -> tuple[Axes, Any]:
    """Return a plot with a row under each name and note, and each row's y, in inches down."""
    names = [wrapped(name, LETTERS - 4 - max(map(len, notes))) for name in names]
    ends = np.cumsum([LINE * (name.count("\n") + 1) + height + 0.12 for name in names])
    (axes,) = canvas(ends[-1] + 0.06, left=0.01)
    axes.set(ylim=(ends[-1] + 0.06, 0), yticks=[], ylabel=" ")  # or seaborn would name it
    axes.hlines(ends + 0.06, 0, 1, "#b8bfc7", lw=0.6, transform=axes.get_yaxis_transform())
    axes.spines["left"].set_visible(False)
    over_lines: Any = {"va": "bottom", "bbox": {"fc": "white", "lw": 0, "pad": 0.3}}
    for y, name, note in zip(ends - height - 0.02, names, notes, strict=True):
        axes.text(0, y, name, transform=axes.get_yaxis_transform(), **over_lines)
        axes.text(1, y, note, transform=axes.get_yaxis_transform(), ha="right", **over_lines)
    return axes, ends - height / 2


def bars(axes: Axes, y: Any, start: Any, end: Any, colours: Sequence[Any]) -> None:
    """Draw one bar on each row of a plot that `rows` made."""
    frame = pd.DataFrame({"x": end - start, "y": y})
    style = {"native_scale": True, "width": 0.17 / min(np.diff(y), default=1), "errorbar": None}
    seaborn().barplot(frame, x="x", y="y", orient="y", left=start, color=INK, ax=axes, **style)
    for bar, colour in zip(axes.containers[-1], colours, strict=True):
        bar.set(facecolor=colour, lw=0)


def layers(axes: Axes, y: Any, arms: Sequence[Label], ends: Mapping[str, Any]) -> None:
    """Draw stacked bars whose parts end at these values, each paler than the one before."""
    shades = dict(zip(ends, np.geomspace(1, 0.3, len(ends)), strict=True))
    for part, start in zip(ends, [0, *ends.values()], strict=False):
        bars(axes, y, start, ends[part], [(arm.colour, shades[part]) for arm in arms])
    key(axes, [(Patch(color=(MUTED, shade), lw=0), part) for part, shade in shades.items()], arms)


def curves(axes: Axes, lines: Sequence[tuple[pd.Series, Any]]) -> list[Any]:
    """Draw each line in its style, and return their samples for the legend."""
    points = [(n, x, y) for n, (series, _) in enumerate(lines) for x, y in series.items()]
    frame = pd.DataFrame(points, columns=["line", "x", "y"], dtype=float).query("abs(y) < inf")
    if len(frame):
        seaborn().lineplot(frame, x="x", y="y", units="line", estimator=None, sort=False, ax=axes)
    for drawn, line in zip(axes.lines, frame.line.unique(), strict=False):
        drawn.set(**lines[int(line)][1])
    return [Line2D([], [], **style | {"markevery": None}) for _, style in lines]


def key(axes: Axes, entries: Sequence[tuple[Any, str]], arms: Sequence[Label] = ()) -> None:
    """Add the legend, which carries the title. With `arms`, it says what their colours mean."""
    kinds = [kind for kind in EFFECTS if any(arm.kind == kind for arm in arms)]
    shown = [*entries, *((Patch(color=COLOURS[k]), EFFECTS[k]) for k in kinds if len(kinds) > 1)]
    names = [wrapped(name, LETTERS - 4) for _, name in shown]
    columns = LETTERS // (max(map(len, names), default=0) + 8) or 1
    above: Any = {"loc": "lower left", "bbox_to_anchor": (-0.005, 1), "alignment": "left"}
    axes.figure.legend([sample for sample, _ in shown], names, ncols=columns, **above)


def _png(figure: Any, title: str) -> bytes:
    """Draw with room to spare and then crop, which is faster than measuring every label."""
    (above,) = figure.legends
    above.set_title(wrapped(title, 44, 4), {"size": 12.5, "weight": "bold"})
    top = figure.get_figheight() + 1.4 + 0.45 * len(above.texts)
    figure.savefig(drawn := io.BytesIO(), format="tiff", bbox_inches=Bbox([[-1, -1.4], [7, top]]))
    image = Image.open(drawn).convert("RGB")
    image = ImageOps.expand(image.crop(ImageOps.invert(image).getbbox()), 12, "white")
    image = image.quantize(method=Image.Quantize.FASTOCTREE)  # a third of the size
    image.putpalette([255 if n > 251 else n for n in image.getpalette() or ()])  # keeps white white
    image.save(png := io.BytesIO(), "png")
    return png.getvalue()
