"""Chooses which versions of a history to try, and when to stop. It measures nothing itself."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from stepdiff.measure.sources.history import History, Line, Revision
from stepdiff.records.answer import Likeness

MOST_TRIES_AMONG_SKIPPED = 8

SidesOf = Callable[[Sequence[Revision]], list[Likeness]]


def find_boundary(
    count: int, sides_of: Callable[[list[int]], list[Likeness]], first: int = 0, width: int = 1
) -> tuple[int, int]:
    """Return the last good and the first bad of `count` versions, which begin good and end bad.

    They are neighbours unless the versions between them had to be skipped. `first` is tried first,
    and after that `width` versions at a time.
    """
    good, bad = 0, count - 1
    skipped: list[int] = []
    tries_among_skipped = 0
    while True:
        known = [good, *sorted(index for index in skipped if good < index < bad), bad]
        stretches = [(low, high) for low, high in pairwise(known) if high - low > 1]
        # A broken stretch may be long, so find where it begins and ends before looking inside.
        at_the_edges = [(low, high) for low, high in stretches if low == good or high == bad]
        if not at_the_edges:
            tries_among_skipped += 1
            if not stretches or tries_among_skipped > MOST_TRIES_AMONG_SKIPPED:
                return good, bad
        low, high = max(at_the_edges or stretches, key=lambda ends: ends[1] - ends[0])
        parts = width + 1 if at_the_edges else 2
        cuts = sorted({low + (high - low) * part // parts for part in range(1, parts)} - {low})
        cuts, first = [first] if low < first < high else cuts, 0
        for index, side in zip(cuts, sides_of(cuts), strict=True):
            if side == "skipped":
                skipped.append(index)
            elif index < bad:
                good, bad = (index, bad) if side == "good" else (good, index)


def boundary_in(
    line: Line, history: History | None, sides_of: SidesOf, width: int
) -> list[Revision]:
    """Return the boundary's two sides, the older first, with any skipped versions between them.

    If the boundary is a merge, the search goes on inside the branch that was merged.
    """
    while True:
        points = line.points
        good, bad = find_boundary(len(points), _by_index(points, sides_of), line.oldest, width)
        boundary = points[good : bad + 1][:: -1 if bad <= line.oldest else 1]
        if not (history and (branch := _branch_with_the_change(history, boundary, sides_of))):
            return boundary
        line = branch


def _by_index(points: list[Revision], sides_of: SidesOf) -> Callable[[list[int]], list[Likeness]]:
    return lambda indices: sides_of([points[index] for index in indices])


def _branch_with_the_change(
    history: History, boundary: list[Revision], sides_of: SidesOf
) -> Line | None:
    before, *between, after = boundary
    branch = [] if between else history.branch_merged(after, before)
    if len(branch) < 2 or sides_of([branch[0], branch[-1]]) != sides_of([before, after]):
        return None
    is_forwards = sides_of([before]) == ["good"]
    return Line(branch, 0) if is_forwards else Line(branch[::-1], len(branch) - 1)
