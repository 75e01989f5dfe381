"""What all figures share: size, style, title and source line."""

import io
import textwrap
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from stepdiff.report import blocks
from stepdiff.report.formats.escape import plain_text

WIDTH = 7.0  # inches; any wider, and the text is too small on a phone
INK, MUTED = "#1f2328", "#59636e"
_STYLE = {
    "font.size": 10,
    "text.parse_math": False,
    "text.hinting": "none",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "figure.dpi": 160,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.08,
}


def chart(name: str) -> Callable[[Callable[..., Figure]], Callable[..., blocks.Figure]]:
    """The function then takes a title and a source as its last arguments, and draws nothing until
    its figure is shown. Whatever the user's matplotlibrc or notebook has set is ignored."""

    def decorate(plot: Callable[..., Figure]) -> Callable[..., blocks.Figure]:
        def make(*args: Any) -> blocks.Figure:
            *data, title, where = args

            def draw() -> bytes:
                with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
                    warnings.filterwarnings("ignore", "Glyph .* missing from font")
                    return _png(plot(*data), title)

            return blocks.Figure(name, title.replace("`", ""), where, draw)

        return make

    return decorate


def wrapped(text: str, width: int, lines: int = 2) -> str:
    words = plain_text(text).replace("`", "")
    return textwrap.fill(words, width, max_lines=lines, placeholder=" ...", break_on_hyphens=False)


def percent(share: float, _position: float) -> str:
    """A tick on an axis of changes."""
    return f"{round(100 * share, 6):+g}%" if abs(share) > 1e-9 else "0"


def canvas(height: float) -> Figure:
    return Figure(figsize=(WIDTH, height))


def rows_canvas(names: Sequence[str], row_height: float = 0.38) -> tuple[Figure, Axes]:
    """One row for each name, from the top down."""
    figure = canvas(1.65 + row_height * len(names))
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), [wrapped(name, 36) for name in names], fontsize=9)
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    return figure, axes


def note_beside(axes: Axes, row: float, text: str) -> None:
    """In a column to the right of the plot, where it can cover nothing."""
    axes.annotate(
        text,
        (1, row),
        (6, 0),
        xycoords=("axes fraction", "data"),
        textcoords="offset points",
        va="center",
        fontsize=9,
    )


def _png(figure: Figure, title: str) -> bytes:
    figure.suptitle(wrapped(title, 70, 3), x=0.012, ha="left", fontsize=11, fontweight="bold")
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    # A palette makes the file a third of the size.
    image = Image.frombytes("RGBA", size, pixels).convert("RGB")
    image = image.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
    png = io.BytesIO()
    image.save(png, "png")
    return png.getvalue()
