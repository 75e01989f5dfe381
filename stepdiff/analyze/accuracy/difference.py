"""How far one run's loss and grad norm stray from a reference's."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stepdiff.analyze.series import Series
from stepdiff.records.log import Floats

DIVERGED_BEYOND = 1e-3  # of the loss; a change in the order of sums moves early steps by less
_BLOCK_ROWS = 2**17  # so that millions of lines need no full-length temporaries


class Deviation(Struct, frozen=True):
    """Relative to the reference, over the iterations that both runs logged."""

    max_loss_deviation: float | None
    max_grad_norm_deviation: float | None
    first_divergence: int | None  # where the loss first strays, or only one side has none
    iterations: int


def deviation(reference: Series, other: Series) -> Deviation | None:
    """None if the runs have no loss or grad norm at the same iteration."""
    losses, norms, diverged, count = [], [], [], 0
    both_print_loss = not (np.isnan(reference.loss).all() or np.isnan(other.loss).all())
    for mine, theirs in _common_rows(reference, other):
        count += len(mine)
        norms += _largest(_relative(reference.grad_norm[mine], other.grad_norm[theirs]))
        alike = _means_alike(reference, other, mine)
        a, b = reference.loss[mine[alike]], other.loss[theirs[alike]]
        relative = _relative(a, b)
        losses += _largest(relative)
        strays = (relative > DIVERGED_BEYOND) | (both_print_loss & (np.isnan(a) != np.isnan(b)))
        diverged += reference.iteration[mine[alike]][strays][:1].tolist()
    if not (losses or norms or diverged):
        return None
    return Deviation(
        max(losses, default=None), max(norms, default=None), min(diverged, default=None), count
    )


def _common_rows(a: Series, b: Series) -> Iterator[tuple[NDArray, NDArray]]:
    if not len(b.iteration):
        return
    for start in range(0, len(a.iteration), _BLOCK_ROWS):
        wanted = a.iteration[start : start + _BLOCK_ROWS]
        rows = np.minimum(np.searchsorted(b.iteration, wanted), len(b.iteration) - 1)
        found = b.iteration[rows] == wanted
        yield start + np.flatnonzero(found), rows[found]


def _means_alike(a: Series, b: Series, rows_a: NDArray) -> NDArray:
    """A printed loss is the mean since the line before, so another --log-interval gives another."""
    interval_a, interval_b = log_interval(a), log_interval(b)
    if interval_a == interval_b or None in (interval_a, interval_b):
        return np.ones(len(rows_a), bool)
    return a.iteration[rows_a] == 1


def log_interval(series: Series) -> int | None:
    """The usual number of steps between lines, if there are enough lines to tell."""
    gaps = np.diff(series.log.iteration[-100:])
    if len(gaps) < 2:
        return None
    values, counts = np.unique(gaps[1:], return_counts=True)
    return int(values[counts.argmax()])


def _relative(reference: Floats, other: Floats) -> Floats:
    """NaN where a value is missing, or the reference is printed as zero and the other is not."""
    with np.errstate(all="ignore"):
        relative = np.abs(other - reference) / np.abs(reference)
    relative[other == reference] = 0.0
    relative[np.isinf(relative)] = np.nan
    return relative


def _largest(values: Floats) -> list[float]:
    known = values[~np.isnan(values)]
    return [float(known.max())] if len(known) else []
