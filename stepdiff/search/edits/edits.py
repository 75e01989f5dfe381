"""Splits the difference between two trees into edits, of which any may be made without the rest.

An edit is a statement or a header, so that a mixture of the two sides still parses. Comments,
docstrings and layout make none.
"""

import ast
import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

from stepdiff.records.site import Site
from stepdiff.search.commits.source_diff import changed_files
from stepdiff.search.edits.statements import (
    Definition,
    Function,
    Part,
    dumped,
    parsed,
    parts_of,
)

A, B = 0, 1  # the baseline's side of a pair, and the candidate's
_NO_SOURCE = (".pyc", ".so", ".md", ".rst")
_Pair = tuple[list[Part], list[Part]]


@dataclass(eq=False)
class File:
    """On one side."""

    path: str
    content: bytes | None

    @cached_property
    def lines(self) -> list[bytes]:
        return (self.content or b"").splitlines(keepends=True)

    @cached_property
    def tree(self) -> ast.Module | None:
        return parsed(self.content or b"") if self.path.endswith(".py") else None


class Passage(NamedTuple):
    """One side of an edit."""

    file: File
    start: int  # from 0
    end: int
    nodes: Sequence[ast.AST] = ()
    within: tuple[Definition, ...] = ()  # outermost first

    @property
    def lines(self) -> list[bytes]:
        return self.file.lines[self.start : self.end]


@dataclass(eq=False)
class Edit:
    sides: tuple[Passage, Passage]
    is_signature: bool = False
    is_whole_file: bool = False

    @property
    def path(self) -> str:
        return self.sides[B].file.path

    @cached_property
    def scope(self) -> tuple[Definition, ...]:
        """With the function or class that it adds or removes."""
        side = self.sides[B] if self.sides[B].nodes or not self.sides[A].nodes else self.sides[A]
        is_one = len(side.nodes) == 1 and not self.is_whole_file
        own = [node for node in side.nodes if is_one and isinstance(node, Definition)]
        return (*side.within, *own)

    @property
    def site(self) -> Site:
        functions = [node.name for node in self.scope if isinstance(node, Function)]
        return Site(":".join([self.path, *functions[-1:]]))


def edits_between(a: Path, b: Path) -> list[Edit]:
    """By file, and from the top of each."""
    edits: list[Edit] = []
    for path in changed_files(a, b, "*"):
        if path.endswith(_NO_SOURCE) or ".dist-info/" in path or "__pycache__/" in path:
            continue
        old, new = (File(path, _content(top / path)) for top in (a, b))
        is_own_note = "/" not in path and path.endswith(".json")
        if not is_own_note and b"\0" not in (old.content or b"") + (new.content or b""):
            edits += file_edits(old, new)
    return edits


def _content(file: Path) -> bytes | None:
    return file.read_bytes() if file.is_file() else None


def file_edits(a: File, b: File) -> Iterator[Edit]:
    if a.content is None or b.content is None:
        old, new = (Passage(f, 0, len(f.lines), f.tree.body if f.tree else ()) for f in (a, b))
        yield Edit((old, new), is_whole_file=True)
    elif a.tree and b.tree:
        parts = parts_of(a.tree.body, a.lines), parts_of(b.tree.body, b.lines)
        yield from _between(parts, Passage(a, 0, len(a.lines)), Passage(b, 0, len(b.lines)))
    else:
        matcher = difflib.SequenceMatcher(None, a.lines, b.lines)
        for kind, a_start, a_end, b_start, b_end in matcher.get_opcodes():
            within = _around(a.tree, a_start) or _around(b.tree, b_start)
            if kind != "equal":
                yield Edit(
                    (Passage(a, a_start, a_end, (), within), Passage(b, b_start, b_end, (), within))
                )


def _around(tree: ast.Module | None, line: int) -> tuple[Definition, ...]:
    found = (node for node in (ast.walk(tree) if tree else ()) if isinstance(node, Definition))
    return tuple(node for node in found if node.lineno <= line + 1 <= (node.end_lineno or 0))


def _between(parts: _Pair, a: Passage, b: Passage) -> Iterator[Edit]:
    """Of the two bodies `a` and `b`."""
    pairs = list(_aligned(*parts))
    moved = _moved(pairs)
    at_a, at_b = (own[0].start if own else s.end for own, s in zip(parts, (a, b), strict=True))
    for old, new in pairs:
        here = _passage(a, old, at_a), _passage(b, new, at_b)
        at_a, at_b = here[A].end, here[B].end
        if (old or new)[0].name in moved:
            yield from _inside(moved[new[0].name], new[0], a, b) if new else ()
        elif len(old) == len(new) == 1:
            yield from _inside(old[0], new[0], a, b)
        else:
            yield Edit(here)


def _passage(body: Passage, parts: list[Part], place: int) -> Passage:
    start, end = (parts[0].start, parts[-1].end) if parts else (place, place)
    return body._replace(start=start, end=end, nodes=[n for part in parts for n in part.nodes])


def _moved(pairs: list[_Pair]) -> dict[str, Part]:
    """The baseline's functions and classes that the candidate has in another place."""
    gone = [old[0] for old, new in pairs if not new and old[0].name]
    come = [new[0].name for old, new in pairs if not old]
    names = [part.name for part in gone]
    return {p.name: p for p in gone if come.count(p.name) == names.count(p.name) == 1}


def _inside(old: Part, new: Part, a: Passage, b: Passage) -> Iterator[Edit]:
    if old.lines[old.start : old.end] == new.lines[new.start : new.end]:
        return
    if not old.name and old.keys[0] == new.keys[0]:
        return
    is_alike = old.keyword == new.keyword and (
        old.keyword or (old.name == new.name and type(old.nodes[0]) is type(new.nodes[0]))
    )
    can_mix = is_alike and old.indent is not None and old.indent == new.indent
    if not can_mix or old.children is None or new.children is None:
        if dumped(old.nodes) != dumped(new.nodes):
            yield Edit((_passage(a, [old], 0), _passage(b, [new], 0)))
        return
    (head_a, body_a), (head_b, body_b) = _halves(old, a), _halves(new, b)
    if dumped(old.header) != dumped(new.header):
        yield Edit((head_a, head_b), is_signature=bool(new.name))
    yield from _between((old.children, new.children), body_a, body_b)


def _halves(part: Part, outer: Passage) -> tuple[Passage, Passage]:
    own = [node for node in part.nodes[:1] if part.name and isinstance(node, Definition)]
    within = (*outer.within, *own)
    return (
        Passage(outer.file, part.start, part.body_start, part.header, within),
        Passage(outer.file, part.body_start, part.end, (), within),
    )


def _aligned(old: list[Part], new: list[Part], level: int = 0) -> Iterator[_Pair]:
    """In order, each part with its counterpart or with none. Statements that were rewritten
    beyond recognition stay together, or a trial could have neither the old ones nor the new."""
    if old and new and level < len(old[0].keys):
        keys = [[part.keys[level] for part in side] for side in (old, new)]
        matcher = difflib.SequenceMatcher(None, keys[A], keys[B], autojunk=False)
        for kind, a, a_end, b, b_end in matcher.get_opcodes():
            if kind == "equal":
                yield from (([x], [y]) for x, y in zip(old[a:a_end], new[b:b_end], strict=True))
            else:
                yield from _aligned(old[a:a_end], new[b:b_end], level + 1)
    elif old and new and not any(part.stands_alone for part in old + new):
        yield old, new
    else:  # the old last, so that an import which is brought back wins
        first = [p for p in old if getattr(p.nodes[0], "module", "") == "__future__"]
        yield from (([part], []) for part in first)
        yield from (([], [part]) for part in new)
        yield from (([part], []) for part in old[len(first) :])


def mixed(edits: Iterable[Edit], onto: int) -> dict[str, bytes | None]:
    """The files of side `onto` that these edits touch, with the other side's passages in them."""
    by_path: dict[str, list[Edit]] = {}
    for edit in edits:
        by_path.setdefault(edit.path, []).append(edit)
    files = {}
    for path, own in by_path.items():
        lines = list(own[0].sides[onto].file.lines)
        for edit in sorted(own, key=lambda edit: edit.sides[onto][1:3])[::-1]:
            lines[edit.sides[onto].start : edit.sides[onto].end] = edit.sides[1 - onto].lines
        ended = [line if line.endswith((b"\n", b"\r")) else line + b"\n" for line in lines[:-1]]
        whole = own[0].sides[1 - onto].file.content
        files[path] = whole if own[0].is_whole_file else b"".join([*ended, *lines[-1:]])
    return files


def undoing_patch(edits: Sequence[Edit]) -> bytes:
    """For `git apply` on the candidate."""
    before = {edit.path: edit.sides[B].file.content for edit in edits}
    return b"".join(_diff(path, before[path], new) for path, new in mixed(edits, B).items())


def _diff(path: str, old: bytes | None, new: bytes | None) -> bytes:
    name = path.encode(errors="surrogateescape")
    lines = [b"diff --git a/%s b/%s\n" % (name, name)]
    if old is None or new is None:
        lines.append(b"%s file mode 100644\n" % (b"new" if old is None else b"deleted"))
    name += b"\t" * (b" " in name)
    ends = [b"/dev/null" if c is None else s + name for s, c in ((b"a/", old), (b"b/", new))]
    texts = [BytesIO(content or b"").readlines() for content in (old, new)]
    lines += difflib.diff_bytes(difflib.unified_diff, texts[0], texts[1], ends[0], ends[1])
    unended = b"\n\\ No newline at end of file\n"
    return b"".join(line if line.endswith(b"\n") else line + unended for line in lines)
