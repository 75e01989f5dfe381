"""Tells which edits between two ends one commit of their history wrote."""

from collections import Counter
from collections.abc import Callable, Sequence

from stepdiff.search.edits.model import Edit
from stepdiff.search.suspects.coverage import words_in
from stepdiff.search.suspects.narrow import Moved

_Line = tuple[str, bool, bytes]  # its site, whether the line was added, and its text


def likely_written_by(edits: Sequence[Edit], commit: Sequence[Edit]) -> Moved:
    """Return the edits that share a changed line with the commit's, or else a function.

    They are only suspects, because later commits may have rewritten or reverted its lines.
    """
    written = {line for edit in commit for line in _changed_lines(edit)}
    by_line = frozenset(at for at, edit in enumerate(edits) if written & _changed_lines(edit))
    sites = {edit.site for edit in commit}
    return by_line or frozenset(at for at, edit in enumerate(edits) if edit.site in sites)


def survives_in(
    edits: Sequence[Edit], commit: Sequence[Edit], later: Callable[[str], list[bytes]]
) -> bool:
    """Return whether one of these edits has a line that the commit changed and no later one did.

    `later(path)` returns the later commits' patches of a file. A line that one of them took out and
    another put back is that other commit's.
    """
    written = {line for edit in commit for line in _own_lines(edit)}
    for edit in edits:
        texts = {text for _, _, text in written & _changed_lines(edit)}
        if texts and texts.difference(*map(_added_or_removed, later(edit.path))):
            return True
    return False


def _own_lines(edit: Edit) -> set[_Line]:
    """Return the lines that an edit adds, or those that it removes if it adds none."""
    lines = _changed_lines(edit)
    return {line for line in lines if line[1]} or lines


def _changed_lines(edit: Edit) -> set[_Line]:
    old, new = ({line.strip() for line in side.lines} for side in edit.sides)
    return {(edit.site, line in new, line) for line in old ^ new if words_in([line])}


def _added_or_removed(patch: bytes) -> set[bytes]:
    """Return the lines of which a patch changes the number, so not those that it only moves."""
    gained: Counter[bytes] = Counter()
    for line in patch.splitlines():
        if line.startswith((b"+", b"-")):
            gained[line[1:].strip()] += 1 if line.startswith(b"+") else -1
    return {line for line, count in gained.items() if count}
