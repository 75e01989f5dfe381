"""The steps at which two sides did the same work: the same iterations, at the same batch size."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from stepdiff.analyze.sides.series import Series

FEWEST_STEPS = 5  # a run that would leave all the others fewer is left out instead

_Span = tuple[int, int]  # the first and the last iteration


class SharedSteps(NamedTuple):
    a: list[Series]
    b: list[Series]
    span: _Span | None = None  # if a run was cut to it
    left_out: int = 0  # runs
    apart: bool = False  # the sides have no iteration in common
    batches: tuple[int, int] | None = None  # if they have no batch size in common
    unequal: bool = False  # steps were left out for their batch size

    def caveats(self) -> Iterator[str]:
        if self.span:
            yield "The runs have different iterations: time is from {} to {} alone.".format(
                *self.span
            )
        if self.unequal:
            yield "Steps at a global batch size that the other side lacks there were not timed."
        if self.left_out:
            yield f"{self.left_out} run(s) that share too few steps with the others were not timed."
        if self.apart:
            yield "The sides were timed at different iterations."


def shared_steps(a: Sequence[Series], b: Sequence[Series]) -> SharedSteps:
    """Cut timed runs to the steps that both sides have. Sides that share none stay whole."""
    runs = [*a, *b]
    if not (a and b):
        return SharedSteps([*a], [*b])
    numbered = all(run.log.numbered for run in runs)
    span, covering = _shared_span(a, b) if numbered else (None, [])
    within = [_within(runs[at], span) for at in covering] if span else []
    if cut := _at_equal_batch(within):
        in_a = sum(at < len(a) for at in covering)
        is_shorter = _steps(within) < _steps([runs[at] for at in covering])
        return SharedSteps(
            cut[:in_a],
            cut[in_a:],
            span if is_shorter else None,
            len(runs) - len(cut),
            unequal=_steps(cut) < _steps(within),
        )
    sizes_a, sizes_b = (set().union(*map(_batch_sizes, side)) for side in (a, b))
    if sizes_a and sizes_b and not sizes_a & sizes_b:
        if span:
            in_a = sum(at < len(a) for at in covering)
            a, b = within[:in_a], within[in_a:]
        return SharedSteps([*a], [*b], batches=(max(sizes_a), max(sizes_b)))
    if size := max(sizes_a & sizes_b, default=0):
        a, b = ([_rows(run, np.isin(run.batch, (0, size))) for run in side] for side in (a, b))
    a, b = ([run for run in side if len(run.step_ms)] for side in (a, b))
    left_out = len(runs) - len(a) - len(b)
    return SharedSteps(
        a, b, None, left_out, numbered and not span, unequal=_steps(a + b) < _steps(runs)
    )


def _steps(runs: list[Series]) -> int:
    return sum(len(run.step_ms) for run in runs)


def _span(run: Series) -> _Span:
    """Return the iterations that the run timed. A line is the mean since the line before."""
    first, last = run.timed_iteration[[0, -1]].tolist()
    return max(first - run.log.interval + 1, min(first, 1)), last


def _shared_span(a: Sequence[Series], b: Sequence[Series]) -> tuple[_Span | None, list[int]]:
    """Return the span that the longest runs share, and the indices in a + b of all that have it."""
    spans = list(map(_span, [*a, *b]))
    by_length = sorted(range(len(spans)), key=lambda at: spans[at][0] - spans[at][1])
    pairs = ((x, y) for x in by_length if x < len(a) for y in by_length if y >= len(a))
    first = next((pair for pair in pairs if _length(_overlap(*(spans[at] for at in pair)))), None)
    if not first:
        return None, []
    span, covering = _overlap(spans[first[0]], spans[first[1]]), []
    for at in by_length:
        if _length(less := _overlap(span, spans[at])) >= min(FEWEST_STEPS, _length(span)):
            span = less
            covering.append(at)
    return span, sorted(covering)


def _overlap(x: _Span, y: _Span) -> _Span:
    return max(x[0], y[0]), min(x[1], y[1])


def _length(span: _Span) -> int:
    return max(span[1] - span[0] + 1, 0)


def _within(run: Series, span: _Span) -> Series:
    """Keep the lines that end within the span, or if none does, the one that covers it."""
    first, beyond = np.searchsorted(run.timed_iteration, np.array([span[0], span[1] + 1], np.int32))
    return _rows(run, slice(first, max(beyond, first + 1)))


def _at_equal_batch(runs: list[Series]) -> list[Series] | None:
    if len(set().union(*map(_batch_sizes, runs))) < 2:
        return runs
    steps = np.unique(np.concatenate([run.timed_iteration for run in runs]))
    largest, smallest = np.zeros(len(steps), np.int32), np.full(len(steps), 2**31 - 1)
    for run in runs:
        sizes = run.batch.take(np.searchsorted(run.timed_iteration, steps), mode="clip")
        largest = np.maximum(largest, sizes)
        smallest = np.where(sizes > 0, np.minimum(smallest, sizes), smallest)
    equal = smallest >= largest
    cut = [_rows(run, equal[np.searchsorted(steps, run.timed_iteration)]) for run in runs]
    return cut if all(len(run.step_ms) for run in cut) else None


def _batch_sizes(run: Series) -> set[int]:
    sizes = run.batch[:1] if (run.batch == run.batch[0]).all() else np.unique(run.batch)
    return set(sizes.tolist()) - {0}


def _rows(run: Series, rows: slice | NDArray) -> Series:
    steps = run.step_ms[rows]
    if len(steps) == len(run.step_ms):
        return run
    return replace(
        run, timed_iteration=run.timed_iteration[rows], step_ms=steps, batch=run.batch[rows]
    )
