"""Writes the files of a mixture: one side, with some edits as the other side has them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from stepdiff.search.edits.model import A, B, Edit

Place = tuple[int, ...]  # sorting by it puts the lines of a mixed file in order


def mixed(edits: Iterable[Edit], onto: int) -> dict[str, bytes | None]:
    """Return the files of side `onto` that these edits touch, with the other side's passages.

    None stands for a file that has to go.
    """
    by_path: dict[str, list[Edit]] = defaultdict(list)
    for edit in edits:
        by_path[edit.path].append(edit)
    return {path: _mixed_file(own, onto) for path, own in by_path.items()}


def _mixed_file(edits: Sequence[Edit], onto: int) -> bytes | None:
    if edits[0].is_whole_file:
        return edits[0].sides[1 - onto].file.content
    file = edits[0].sides[onto].file
    is_python = all(edits[0].sides[side].file.tree for side in (A, B))
    newline = b"\r\n" if file.lines and file.lines[0].endswith(b"\r\n") else b"\n"
    moves = [edit for edit in edits if edit.is_move]
    kept, placed = dict(enumerate(file.lines)), []
    for edit in (edit for edit in edits if not edit.is_move):
        own, other = edit.sides[onto], edit.sides[1 - onto]
        for number in range(own.start, own.end):
            del kept[number]
        for number, line in enumerate(other.lines, other.start):
            text = line.rstrip(b"\r\n") + newline if is_python else line
            placed.append((place_of(number, edit, onto, moves), text))
    placed += [(place_of(number, None, onto, moves), line) for number, line in kept.items()]
    lines = [line for _, line in sorted(placed)]
    ended = (line if line.endswith((b"\n", b"\r")) else line + newline for line in lines[:-1])
    return b"".join([file.byte_order_mark, *ended, *lines[-1:]])


def place_of(line: int, brought_by: Edit | None, onto: int, moves: Sequence[Edit]) -> Place:
    """Return where a line stands in a mixture in which the definitions in `moves` have moved.

    The line is one of side `onto`, or else one that an edit brings from the other side.
    """
    if brought_by:
        own = brought_by.sides[onto]
        place = _place_at(own.start, brought_by, line, is_inserted=own.start == own.end)
        around = [move for move in moves if move.sides[onto].nodes[0] in own.within]
    else:
        place = (line, 1, 0, 0)
        around = [move for move in moves if move.sides[onto].start <= line < move.sides[onto].end]
    for move in sorted(around, key=lambda move: -len(move.sides[onto].within)):
        assert move.destinations
        place = _place_at(move.destinations[onto], move, move.sides[1 - onto].start) + place
    return place


def _place_at(line: int, edit: Edit, line_on_other_side: int, is_inserted: bool = True) -> Place:
    """Order the passages that arrive before one line as the other side orders them.

    The end of a definition comes before what follows that definition, even if it has moved.
    """
    return line, int(not is_inserted), -len(edit.sides[B].within), line_on_other_side
