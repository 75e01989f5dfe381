"""Expands the shell's words: quotes, variables, defaults, arrays and arithmetic."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from tree_sitter import Node

from stepdiff.read.launch_values import (
    MAX_VALUE_CHARS,
    TooComplex,
    arithmetic,
    as_if_unset,
    marked_names,
    unknown,
    unset,
)

MAX_WORK = 300_000  # nodes visited, plus words and kilobytes produced

_PARAMETER = re.compile(
    r"\$\{([#!]?)(\w+|[@*#?$!])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|\^\^|,,|:|(?=\}$))"
)
_EXPANDING = {
    "string",
    "raw_string",
    "ansi_c_string",
    "simple_expansion",
    "expansion",
    "arithmetic_expansion",
    "command_substitution",
    "process_substitution",
}


class _Part(NamedTuple):
    text: str
    kind: Literal["fixed", "splits", "break"]  # a break parts an array's elements


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


class Words:
    def __init__(self) -> None:
        self.variables: dict[str, list[str]] = {}  # a plain variable is an array of one
        self.positional: list[str] | None = None  # known only inside a function
        self.work = 0

    def output_of(self, substitution: Node) -> str:
        return unknown()

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise TooComplex

    def fields(self, nodes: Sequence[Node]) -> list[str]:
        """The words that a command would receive."""
        words: list[str] = []
        for node in nodes:
            is_open = False
            for text, kind in self._parts(node, quoted=False):
                pieces = re.split(r"[ \t\n]+", text) if kind == "splits" else [text]
                self.spend(len(pieces))
                for index, piece in enumerate(pieces):
                    is_open = is_open and not index and kind != "break"
                    if is_open:
                        words[-1] += piece
                    elif piece or kind == "fixed":
                        words.append(piece)
                        is_open = True
        return words

    def value(self, node: Node) -> str:
        """As the right side of an assignment, which is not split."""
        return _joined(self._parts(node, quoted=False))

    def here_document(self, body: Node) -> str:
        return _joined(self._between(body, body.start_byte, body.end_byte, quoted=True))

    def calculate(self, node: Node) -> str:
        """`$((...))`, `$[...]` or `((...))`."""
        text = _joined(self._between(node, node.start_byte, node.end_byte, quoted=True)).strip()
        inner = text[2:-1] if text.startswith("$[") else text.removeprefix("$")[2:-2]
        return arithmetic(inner, self.scalar)

    def scalar(self, name: str) -> str:
        return next(iter(self._lookup(name)), "")

    def _lookup(self, name: str) -> list[str]:
        if name in ("@", "*"):
            return self.positional or []
        if name == "#":
            return [str(len(self.positional or []))]
        if name.isdecimal() and self.positional is not None and 0 < len(name) < 4:
            return self.positional[int(name) - 1 :][:1]
        return self.variables.get(name, [unset(name) if name[-1].isalnum() else unknown()])

    def _parts(self, node: Node, quoted: bool) -> Iterator[_Part]:
        self.spend()
        text = text_of(node)
        kind: Literal["fixed", "splits"] = "fixed" if quoted else "splits"
        if node.type in _EXPANDING and text[:1].isspace():  # the parser can include it
            yield _Part(text[: len(text) - len(text.lstrip())], kind)
            text = text.lstrip()
        match node.type:
            case "raw_string":
                yield _Part(text if quoted else text[1:-1], "fixed")
            case "ansi_c_string":
                yield _Part(text[2:-1].replace("\\n", "\n").replace("\\t", "\t"), "fixed")
            case "string":
                start = node.end_byte - len(text.encode()) + 1
                if text == '""':
                    yield _Part("", "fixed")
                yield from self._between(node, start, node.end_byte - 1, quoted=True)
            case "simple_expansion":
                values = self._lookup(text[1:] or "?")
                yield from self._spread(values if text in ("$@", "$*") else values[:1], kind)
            case "expansion":
                yield from self._expansion(node, text, kind)
            case "arithmetic_expansion":
                yield _Part(self.calculate(node), kind)
            case "command_substitution" if text.startswith("$((") and text.endswith("))"):
                yield _Part(self.calculate(node), kind)
            case "command_substitution" | "process_substitution":
                yield _Part(self.output_of(node), kind)
            case _:
                yield from self._between(node, node.start_byte, node.end_byte, quoted)

    def _between(self, node: Node, start: int, end: int, quoted: bool) -> Iterator[_Part]:
        source, offset = node.text or b"", node.start_byte
        for child in _expanding_within(node):
            if start <= child.start_byte and child.end_byte <= end:
                yield from _literal(source[start - offset : child.start_byte - offset], quoted)
                yield from self._parts(child, quoted)
                start = child.end_byte
        yield from _literal(source[start - offset : end - offset], quoted)

    def _spread(self, values: list[str], kind: Literal["fixed", "splits"]) -> Iterator[_Part]:
        for index, value in enumerate(values):
            self.spend(1 + len(value) // 1000)
            if index:
                yield _Part("", "break")
            yield _Part(value, kind)

    def _expansion(self, node: Node, text: str, kind: Literal["fixed", "splits"]) -> list[_Part]:
        found = _PARAMETER.match(text)
        if not found:
            return [_Part(unknown(), kind)]
        prefix, name, index, action = found.groups()
        values = self._elements(self.scalar(name) or "?" if prefix == "!" else name, index)
        if prefix == "#":
            size = len(values) if index in ("@", "*") else len("".join(values))
            return [_Part(unknown(name) if marked_names("".join(values)) else str(size), kind)]

        def operand() -> list[_Part]:
            start = node.end_byte - len(text[found.end() :].encode())
            parts = self._between(node, start, node.end_byte - 1, quoted=kind == "fixed")
            return [_bare(part, text[found.end() :], kind) for part in parts]

        given = as_if_unset("".join(values))
        has_value = bool(given) or (":" not in action and name in self.variables)
        if action in (":-", "-", ":=", "=") and not has_value:
            parts = operand()
            if "=" in action:
                self.variables[name] = [_joined(parts)]
            return parts
        if action in (":+", "+"):
            return operand() if has_value else []
        if action == ":" and (index or name) in ("@", "*"):
            return [_Part(unknown(name), kind)]
        if action and action[-1] not in "-=?":
            self.spend(sum(map(len, values)))
            values = [_edited(value, action, _joined(operand()), name) for value in values]
        return list(self._spread([" ".join(values)] if index == "*" else values, kind))

    def _elements(self, name: str, index: str | None) -> list[str]:
        values = self._lookup(name)
        if index in ("@", "*") or name in ("@", "*"):
            return values
        position = arithmetic(re.sub(r"[${}]", "", index or "0"), self.scalar)
        return values[int(position) :][:1] if not marked_names(position) else [unknown(name)]


def _bare(part: _Part, operand: str, kind: Literal["fixed", "splits"]) -> _Part:
    """An unquoted default splits into words, as a value would."""
    is_quoted = '"' in operand or "'" in operand
    return part if is_quoted or part.kind == "break" else _Part(part.text, kind)


def _expanding_within(node: Node) -> Iterator[Node]:
    for child in node.children:
        if child.type in _EXPANDING:
            yield child
        else:
            yield from _expanding_within(child)


def _literal(source: bytes, quoted: bool) -> Iterator[_Part]:
    text = source.decode(errors="replace").replace("\\\n", "")
    if text:
        yield _Part(re.sub(r'\\([$`"\\])' if quoted else r"\\(.)", r"\1", text), "fixed")


def _joined(parts: Sequence[_Part] | Iterator[_Part]) -> str:
    text = "".join(" " if part.kind == "break" else part.text for part in parts)
    if len(text) > MAX_VALUE_CHARS:
        raise TooComplex
    return text


def _edited(value: str, action: str, operand: str, name: str) -> str:
    """`${x%.*}`, `${x/a/b}`, `${x:1:2}` and their kind."""
    if marked_names(value + operand) or len(value) > 2000 or len(operand) > 200:
        return unknown(name)
    if action in ("^^", ",,"):
        return value.upper() if action == "^^" else value.lower()
    if action in ("/", "//"):
        old, _, new = operand.partition("/")
        is_plain = old and not set(old) & set("*?[#%")
        return value.replace(old, new, -1 if action == "//" else 1) if is_plain else unknown(name)
    if action == ":":
        span = re.fullmatch(r"\s*(-?\d{1,9})(?::(\d{1,9}))?", operand)
        return value[int(span[1]) :][: int(span[2] or len(value))] if span else unknown(name)
    cuts = range(len(value) + 1)
    for cut in reversed(cuts) if action in ("##", "%") else cuts:
        removed, kept = (value[:cut], value[cut:]) if "#" in action else (value[cut:], value[:cut])
        if fnmatchcase(removed, operand):
            return kept
    return value
