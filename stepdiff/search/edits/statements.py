"""Reads a Python file as a tree of statements with their lines. It is parsed, never imported."""

import ast
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
Try = ast.Try | ast.TryStar
_Compound = ast.If | ast.For | ast.AsyncFor | ast.While | ast.With | ast.AsyncWith | Try
_Clause = tuple[str, list[ast.AST], list[ast.stmt]]  # its keyword, its header and its body
_HEADER_FIELDS = ("decorator_list", "type_params", "bases", "keywords", "args", "returns")


def parsed(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def compiles(source: bytes) -> bool:
    """Return whether Python accepts the source. Parsing alone lets a stray `nonlocal` pass."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, "<mixture>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return False
    return True


@dataclass(eq=False)
class Part:
    """A statement, or one clause of an `if`, a `try`, a `with` or a loop. Lines count from 0."""

    lines: Sequence[bytes]  # of the whole file
    above: int  # where the comments and blank lines before it begin
    start: int
    end: int
    nodes: list[ast.AST]  # several for statements that share a line
    keyword: str = ""  # only a clause has one
    header: Sequence[ast.AST] = ()
    body: Sequence[ast.stmt] = ()

    @property
    def name(self) -> str:
        """The name of a function or a class, and "" for anything else."""
        node = self.nodes[0]
        return node.name if not self.keyword and isinstance(node, Definition) else ""

    @property
    def kind(self) -> tuple[object, str]:
        return self.keyword or type(self.nodes[0]), self.name

    @property
    def is_text(self) -> bool:
        """Whether this is a docstring or another bare string, which does nothing."""
        return not self.keyword and all(map(_is_bare_string, self.nodes))

    @property
    def stands_alone(self) -> bool:
        """Whether this is a definition or an import, which never replaces its neighbours."""
        return not self.keyword and isinstance(self.nodes[0], Definition | Import)

    @property
    def header_end(self) -> int:
        if not self.body:
            return self.start
        end = _first_line(self.body[0], self.lines)
        while not _is_code(self.lines[end - 1]):
            end -= 1
        return end

    @property
    def header_code(self) -> list[str]:
        """The header, field by field, so that a decorator never equals a base class."""
        if not self.name:
            return [dumped(self.header)]
        return [dumped(_nodes_in(self.nodes[0], field)) for field in _HEADER_FIELDS]

    @property
    def indent(self) -> bytes | None:
        """The indentation of the children, or None if they share a line with the header."""
        first: Any = self.body[0] if self.body else self.nodes[0]
        before = self.lines[first.lineno - 1][: first.col_offset]
        return None if before.strip() else before

    @cached_property
    def children(self) -> list["Part"]:
        """The statements of a definition or a clause, or the clauses of a compound statement."""
        if self.body:
            return parts_of(self.body, self.lines, self.header_end)
        clauses: list[Part] = []
        for keyword, header, body in _clauses(self.nodes[0]):
            above = start = clauses[-1].end if clauses else self.start
            while not _is_code(self.lines[start]):
                start += 1
            end, nodes = body[-1].end_lineno or 0, [*header, *body]
            clauses.append(Part(self.lines, above, start, end, nodes, keyword, header, body))
        return clauses

    @cached_property
    def code(self) -> tuple[str, str]:
        """A value that is equal for parts that differ only in layout and comments."""
        return self.keyword, dumped(self.nodes)

    @cached_property
    def keys(self) -> tuple[object, object, object]:
        """Three ways to recognise this part on the other side, from the strictest on."""
        node = self.nodes[0]
        if self.name:
            return (self.name,) * 3
        if self.keyword:
            return self.code, (self.keyword, dumped(self.header)), self.keyword
        if isinstance(node, Import):
            names = sorted(alias.asname or alias.name for alias in node.names)
            return self.code, (is_future_import(node), *names), self.code
        if isinstance(node, _Compound):
            keyword, header, body = next(_clauses(node))
            return self.code, (keyword, dumped(header)), (keyword, dumped(body[:1]))
        subject = type(node), dumped(_subject(node))
        value = getattr(node, "value", None)
        first_argument = value.args[:1] if isinstance(value, ast.Call) else []
        return self.code, (subject, dumped(first_argument)), subject


def parts_of(body: Sequence[ast.stmt], lines: Sequence[bytes], start: int = 0) -> list[Part]:
    """Return the parts of a block of statements that begins at line `start`."""
    parts: list[Part] = []
    for node in body:
        end = node.end_lineno or node.lineno
        if parts and node.lineno <= parts[-1].end:  # it follows a semicolon
            parts[-1].nodes.append(node)
            parts[-1].end = end
            continue
        above = parts[-1].end if parts else start
        parts.append(part := Part(lines, above, _first_line(node, lines), end, [node]))
        if isinstance(node, Definition):
            part.header = [one for field in _HEADER_FIELDS for one in _nodes_in(node, field)]
            part.body = node.body
    return parts


def dumped(nodes: Sequence[ast.AST]) -> str:
    """Return a text that is equal for code that differs only in its layout and comments."""
    return " ".join(map(ast.dump, nodes))


def is_future_import(node: ast.AST) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def parameters(arguments: ast.arguments) -> list[tuple[str, ast.expr | None]]:
    """Return each parameter's name with its default, or with None if it is required."""
    placed = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(placed) - len(arguments.defaults)) + arguments.defaults
    starred = [(arg, ast.Constant("*")) for arg in (arguments.vararg, arguments.kwarg) if arg]
    named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return [
        (arg.arg, value) for arg, value in (*zip(placed, defaults, strict=True), *named, *starred)
    ]


def _nodes_in(node: ast.AST, field: str) -> list[ast.AST]:
    value = getattr(node, field, None) or []
    return value if isinstance(value, list) else [value]


def _subject(node: ast.AST) -> list[ast.AST]:
    """Return what a simple statement assigns to, or what it calls."""
    if isinstance(node, ast.Expr):
        return [getattr(node.value, "func", node.value)]
    return _nodes_in(node, "target") + _nodes_in(node, "targets")


def _clauses(node: Any, keyword: str = "") -> Iterator[_Clause]:
    if not isinstance(node, _Compound):
        return
    fields = ("test", "target", "iter", "items")
    header = [one for field in fields for one in _nodes_in(node, field)]
    yield keyword or type(node).__name__, header, node.body
    for handler in getattr(node, "handlers", ()):
        form = f"except as {handler.name}" if handler.type else "bare except"
        yield form, _nodes_in(handler, "type"), handler.body
    rest = getattr(node, "orelse", [])
    if rest and isinstance(rest[0], ast.If) and rest[0].col_offset == node.col_offset:
        yield from _clauses(rest[0], "elif")
    elif rest:
        yield "else", [], rest
    if final := getattr(node, "finalbody", None):
        yield "finally", [], final


def _first_line(node: ast.stmt, lines: Sequence[bytes]) -> int:
    if not (decorators := getattr(node, "decorator_list", None)):
        return node.lineno - 1
    line = decorators[0].lineno - 1
    while line and not lines[line].lstrip().startswith(b"@"):  # `@(` may end a line
        line -= 1
    return line


def _is_bare_string(node: ast.AST) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def _is_code(line: bytes) -> bool:
    return line.strip()[:1] not in (b"", b"#")
