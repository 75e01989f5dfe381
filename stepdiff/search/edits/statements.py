"""A Python file as a tree of statements with their lines. It is parsed, never imported."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
_Clause = tuple[str, list[ast.AST], list[ast.stmt]]  # keyword, header, body
_BLOCKS = ast.If | ast.For | ast.AsyncFor | ast.While | ast.With | ast.AsyncWith | ast.Try


def parsed(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


@dataclass(eq=False)
class Part:
    """A statement, or one clause of an `if`, a `try` or a loop, with the comments above it."""

    lines: Sequence[bytes]  # of the whole file
    start: int  # from 0
    end: int
    nodes: list[ast.AST]
    keyword: str = ""  # of a clause
    header: Sequence[ast.AST] = ()
    body: Sequence[ast.stmt] = ()

    @property
    def name(self) -> str:
        node = self.nodes[0]
        return node.name if not self.keyword and isinstance(node, Definition) else ""

    @property
    def stands_alone(self) -> bool:
        """Whether it has nothing to do with its neighbours."""
        return not self.keyword and isinstance(self.nodes[0], Definition | Import)

    @property
    def body_start(self) -> int:
        return _with_comments(self.lines, self.body[0], self.start) if self.body else self.start

    @property
    def indent(self) -> bytes | None:
        """Of what it holds. None if that shares a line with the header."""
        first = self.body[0] if self.body else self.nodes[0]
        before = self.lines[getattr(first, "lineno", 1) - 1][: getattr(first, "col_offset", 0)]
        return None if before.strip() else before

    @cached_property
    def children(self) -> list["Part"] | None:
        if self.body:
            return parts_of(self.body, self.lines, self.body_start)
        if not isinstance(self.nodes[0], _BLOCKS):
            return None
        clauses: list[Part] = []
        for keyword, header, body in _clauses(self.nodes[0]):
            start, end = clauses[-1].end if clauses else self.start, body[-1].end_lineno or 0
            clauses.append(Part(self.lines, start, end, [*header, *body], keyword, header, body))
        return clauses

    @cached_property
    def keys(self) -> tuple[object, object, object]:
        """What its counterpart may share with it, from all of it down to very little."""
        node = self.nodes[0]
        if self.name:
            return (self.name,) * 3
        whole = self.keyword, dumped(self.nodes)
        if self.keyword:
            return whole, (self.keyword, dumped(self.header)), self.keyword
        if isinstance(node, Import):
            return whole, tuple(sorted(alias.asname or alias.name for alias in node.names)), whole
        if isinstance(node, _BLOCKS):
            keyword, header, body = next(_clauses(node))
            return whole, (keyword, dumped(header)), (keyword, dumped(body[:1]))
        subject = type(node), dumped(_subject(node))
        value = getattr(node, "value", None)
        first_argument = value.args[:1] if isinstance(value, ast.Call) else []
        return whole, (subject, dumped(first_argument)), subject


def parts_of(body: Sequence[ast.stmt], lines: Sequence[bytes], start: int = 0) -> list[Part]:
    """Without docstrings, which cannot be a cause."""
    parts: list[Part] = []
    for node in body:
        end = node.end_lineno or node.lineno
        if parts and node.lineno <= parts[-1].end:  # after a semicolon
            parts[-1].nodes.append(node)
            parts[-1].end = end
        elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
            parts.append(Part(lines, _with_comments(lines, node, start), end, [node]))
            if isinstance(node, Definition):
                parts[-1].header, parts[-1].body = _signature(node), node.body
        start = end
    return parts


def dumped(nodes: Sequence[ast.AST]) -> str:
    """Equal for code that differs only in its layout, its comments and its parameters' types."""
    return " ".join(map(_dump, nodes))


def _dump(node: ast.AST) -> str:
    if not isinstance(node, ast.arguments):
        return ast.dump(node)
    return repr([(name, default and ast.dump(default)) for name, default in parameters(node)])


def parameters(arguments: ast.arguments) -> list[tuple[str, ast.expr | None]]:
    """Each with its default."""
    placed = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(placed) - len(arguments.defaults)) + arguments.defaults
    starred = [(arg, ast.Constant("*")) for arg in (arguments.vararg, arguments.kwarg) if arg]
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return [
        (arg.arg, value) for arg, value in (*zip(placed, defaults, strict=True), *named, *starred)
    ]


def _signature(node: Definition) -> list[ast.AST]:
    if isinstance(node, ast.ClassDef):
        return [*node.decorator_list, *node.bases, *node.keywords]
    return [*node.decorator_list, node.args]


def _subject(node: Any) -> list[ast.AST]:
    """What a simple statement assigns to, or calls."""
    if isinstance(node, ast.Expr):
        return [getattr(node.value, "func", node.value)]
    return [node.target] if hasattr(node, "target") else getattr(node, "targets", [])


def _clauses(node: Any, keyword: str = "") -> Iterator[_Clause]:
    header = [getattr(node, field) for field in ("test", "target", "iter") if hasattr(node, field)]
    yield keyword or type(node).__name__, header + getattr(node, "items", []), node.body
    for handler in getattr(node, "handlers", ()):
        yield f"except {handler.name}", [handler.type] if handler.type else [], handler.body
    rest = getattr(node, "orelse", [])
    if rest and isinstance(rest[0], ast.If) and rest[0].col_offset == node.col_offset:
        yield from _clauses(rest[0], "elif")
    elif rest:
        yield "else", [], rest
    if getattr(node, "finalbody", None):
        yield "finally", [], node.finalbody


def _with_comments(lines: Sequence[bytes], node: ast.stmt, earliest: int) -> int:
    start = min(one.lineno for one in (node, *getattr(node, "decorator_list", ()))) - 1
    while start > earliest and lines[start - 1].strip()[:1] in (b"", b"#"):
        start -= 1
    return start
