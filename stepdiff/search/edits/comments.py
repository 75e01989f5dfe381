"""Decides which comments and blank lines go with an edit, so that its patch spares the others."""

from collections.abc import Sequence

from stepdiff.search.edits.model import A, B, Edit, Passage


def attach_comments(edits: Sequence[Edit]) -> None:
    """Widen the passages of one file's edits by the comments that belong to them.

    The comments right above a statement belong to it, unless the other side has them too. The
    file's header, with its licence and its encoding, belongs to no statement.
    """
    if not edits:
        return
    free = [set(range(len(passage.file.lines))) for passage in edits[0].sides]
    for edit in edits:
        for side, passage in enumerate(() if edit.is_move else edit.sides):
            free[side].difference_update(range(passage.start, passage.end))
    staying = [{edits[0].sides[side].file.lines[n].strip() for n in free[side]} for side in (A, B)]
    for edit in edits:
        old, new = (
            _widened(edit, side, set() if edit.is_move else staying[1 - side], free[side])
            for side in (A, B)
        )
        edit.sides = old, new


def _widened(edit: Edit, side: int, staying: set[bytes], free: set[int]) -> Passage:
    """Return one side of the edit with its comments, and take their lines out of `free`."""
    own, other = edit.sides[side], edit.sides[1 - side]
    lines, start, end = own.file.lines, own.start, own.end
    if start == end:
        return own

    def belongs(n: int) -> bool:
        return n in free and lines[n].lstrip().startswith(b"#") and lines[n].strip() not in staying

    while own.above and start > own.above and belongs(start - 1):
        start -= 1
    # A comment below is taken only if undoing the edit would otherwise lose it.
    inside_other = set() if edit.is_move else {line.strip() for line in other.lines}
    while belongs(end) and lines[end].strip() in inside_other:
        end += 1
    if own.above and (edit.is_move or not other.lines):
        # As many blank lines go as will be left below, which keeps the neighbours' spacing.
        below = end
        while start > own.above and not lines[start - 1].strip():
            if below < len(lines) and lines[below].strip():
                break
            start, below = start - 1, below + 1
    free.difference_update(range(start, own.start), range(own.end, end))
    return own._replace(start=start, end=end)
