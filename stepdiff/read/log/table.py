"""Collect iteration lines as columns, and settle doubled lines and restarts."""

from array import array

import numpy as np
from numpy.typing import NDArray

from stepdiff.read.log.alike_lines import AlikeLines
from stepdiff.read.log.lines import CLOSED, RAGGED, STARTS, IterationLine

_TYPES = {"iteration": "i", "step_ms": "d", "lm_loss": "d", "grad_norm": "d", "flags": "B"}

Columns = dict[str, NDArray]


def _columns_of(alike: AlikeLines) -> Columns:
    printed = alike.columns
    rows = len(printed["iteration"])

    def floats(*names: str) -> NDArray:
        return next((printed[name] for name in names if name in printed), np.full(rows, np.nan))

    return {
        "iteration": printed["iteration"].astype(np.int32),
        "step_ms": np.round(floats("seconds") * 1000, 6) if "seconds" in printed else floats("ms"),
        "lm_loss": floats("lm_loss", "other_loss"),
        "grad_norm": floats("grad_norm"),
        "flags": np.full(rows, CLOSED * alike.closed, np.uint8),
    }


class Table:
    def __init__(self) -> None:
        self._arrays = {name: array(code) for name, code in _TYPES.items()}

    def __len__(self) -> int:
        return len(self._arrays["flags"])

    def extend(self, alike: AlikeLines, others: list[IterationLine], before: list[int]) -> None:
        """Each of the other lines goes before the given one of the alike lines."""
        for name, column in _columns_of(alike).items():
            if others:
                column = np.insert(column, before, [getattr(line, name) for line in others])
            self._arrays[name].frombytes(column.tobytes())

    def take(self) -> Columns:
        """Hands the columns over, so that each is freed as soon as it is replaced."""
        return {name: np.frombuffer(self._arrays.pop(name), code) for name, code in _TYPES.items()}


def drop_cut_lines(columns: Columns, last_is_cut: bool) -> int:
    """Removes lines that stop short of what the log's other lines have, and counts them."""
    flags = columns["flags"]
    if len(flags) < 2:
        return 0
    cut = np.zeros(len(flags), bool)
    if (flags & CLOSED).any():
        cut = flags & RAGGED > 0
        cut[-1] = not flags[-1] & CLOSED
    cut[-1] |= last_is_cut
    if cut.any():
        _select(columns, ~cut)
    return int(cut.sum())


def settle(columns: Columns) -> None:
    """Sorts by iteration. A doubled line counts once, and after a restart the later one wins."""
    if (columns["iteration"][1:] > columns["iteration"][:-1]).all():
        return
    _select(columns, ~_doubled(columns))
    columns["flags"][1:][columns["iteration"][1:] <= columns["iteration"][:-1]] |= STARTS
    order = _order(columns)
    _select(columns, order[np.append(~_same_as_next(columns["iteration"][order]), True)])


def _doubled(columns: Columns) -> NDArray:
    order = _order(columns)
    same = _same_as_next(columns["iteration"][order])
    for name in ("step_ms", "lm_loss", "grad_norm"):
        same &= _same_as_next(columns[name][order].view(np.int64))  # as bits, so NaN equals NaN
    doubled = np.zeros(len(order), bool)
    doubled[order[1:][same]] = True
    return doubled


def _order(columns: Columns) -> NDArray:
    return np.argsort(columns["iteration"], kind="stable").astype(np.int32)


def _same_as_next(values: NDArray) -> NDArray:
    return values[1:] == values[:-1]


def _select(columns: Columns, rows: NDArray) -> None:
    for name in columns:
        columns[name] = columns[name][rows]
