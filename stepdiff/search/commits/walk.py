"""Walks a line of versions, and the branches that it merged, to where behaviour changes."""

from collections.abc import Callable

from stepdiff.measure.sources.history import History, Line, Revision
from stepdiff.records.bisection import Likeness
from stepdiff.search.commits.boundary import find_boundary

Judge = Callable[[Revision], Likeness]


def boundary_in(line: Line, history: History | None, side_of: Judge) -> list[Revision]:
    """Its two sides, the older first, with whatever had to be skipped between them."""
    boundary = _on_line(line, side_of)
    while history and (inside := _inside_merge(history, boundary, side_of)):
        boundary = inside
    return boundary


def _on_line(line: Line, side_of: Judge) -> list[Revision]:
    points = line.points
    good, bad = find_boundary(len(points), lambda at: side_of(points[at]), line.oldest)
    return points[good : bad + 1][:: -1 if bad <= line.oldest else 1]


def _inside_merge(history: History, boundary: list[Revision], side_of: Judge) -> list[Revision]:
    """Empty unless the boundary is a merge, and the change came from the branch that it merged."""
    before, *between, after = boundary
    branch = [] if between else history.branch_merged(after, before)
    if len(branch) < 2:
        return []
    for end, side in ((branch[-1], after), (branch[0], before)):
        if side_of(end) != side_of(side):
            return []
    if side_of(before) == "good":
        return _on_line(Line(branch, 0), side_of)
    return _on_line(Line(branch[::-1], len(branch) - 1), side_of)
