"""What an edit is: a passage of the baseline, and the passage that the candidate has for it."""

import ast
import tokenize
from codecs import BOM_UTF8
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stepdiff.records.recordings.site import Site
from stepdiff.search.edits.statements import Definition, Function, parsed

A, B = 0, 1  # the baseline's side of a pair, and the candidate's


@dataclass(eq=False)
class File:
    """A file as one side has it."""

    path: str
    content: bytes | None  # None if this side lacks the file

    @cached_property
    def tree(self) -> ast.Module | None:
        """The syntax tree, or None if this is not Python or does not parse."""
        return parsed(self.content or b"") if self.path.endswith(".py") else None

    @cached_property
    def byte_order_mark(self) -> bytes:
        """A Python file's mark is no part of its first line, as that line may move."""
        has_one = self.path.endswith(".py") and (self.content or b"").startswith(BOM_UTF8)
        return BOM_UTF8 if has_one else b""

    @cached_property
    def lines(self) -> list[bytes]:
        return (self.content or b"").removeprefix(self.byte_order_mark).splitlines(keepends=True)

    @property
    def encoding(self) -> str:
        """The encoding of a file that parses."""
        return tokenize.detect_encoding(iter(self.lines).__next__)[0]

    @property
    def is_binary(self) -> bool:
        return b"\0" in (self.content or b"")


class Passage(NamedTuple):
    """One side of an edit. It is empty where that side has nothing. Lines count from 0."""

    file: File
    start: int
    end: int
    nodes: Sequence[ast.AST] = ()
    within: tuple[Definition, ...] = ()  # the classes and functions around it, outermost first
    above: int = 0  # where the comments before it begin; 0 if they are the file's header

    @property
    def lines(self) -> list[bytes]:
        return self.file.lines[self.start : self.end]


@dataclass(eq=False)
class Edit:
    """A difference between the sides that can be undone without the others."""

    sides: tuple[Passage, Passage]
    is_signature: bool = False  # a `def` or `class` line, with its decorators
    is_whole_file: bool = False
    # For a definition that changed its place: the line of each side at which the other has it.
    destinations: tuple[int, int] | None = None

    @property
    def path(self) -> str:
        return self.sides[B].file.path

    @property
    def is_move(self) -> bool:
        """Whether this only moves a definition. What changed inside that has edits of its own."""
        return self.destinations is not None

    @cached_property
    def scope(self) -> tuple[Definition, ...]:
        """The definitions around the edit, and the one that it adds, removes or moves."""
        side = self.sides[B] if self.sides[B].nodes or not self.sides[A].nodes else self.sides[A]
        is_one = len(side.nodes) == 1 and not self.is_whole_file
        own = [node for node in side.nodes if is_one and isinstance(node, Definition)]
        return (*side.within, *own)

    @property
    def site(self) -> Site:
        functions = [node.name for node in self.scope if isinstance(node, Function)]
        return Site(":".join([self.path, *functions[-1:]]))
