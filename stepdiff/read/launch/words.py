"""Expands the shell's words: quotes, variables, defaults, arrays and arithmetic."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from stepdiff.read.launch.quoting import pieces_of
from stepdiff.read.launch.values import (
    MAX_VALUE_CHARS,
    TooComplex,
    arithmetic,
    as_if_unset,
    marked_names,
    unknown,
    unset,
)

MAX_WORK = 300_000  # statements and expansions, plus words and kilobytes produced

_PARAMETER = re.compile(
    r"\$\{([#!]?)(\w+|[@*#?$!])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|\^\^|,,|:|(?=\}$))"
)


class _Part(NamedTuple):
    text: str
    kind: Literal["fixed", "splits", "break"]  # a break parts an array's elements


class Words:
    def __init__(self) -> None:
        self.variables: dict[str, list[str]] = {}  # a plain variable is an array of one
        self.positional: list[str] | None = None  # known only inside a function
        self.work = 0

    def output_of(self, command: str) -> str:
        return unknown()

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise TooComplex

    def fields(self, written: Sequence[str]) -> list[str]:
        """The words that a command would receive."""
        words: list[str] = []
        for word in written:
            is_open = False
            for text, kind in self._parts(word, quoted=False):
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

    def value(self, word: str) -> str:
        """As the right side of an assignment, which is not split."""
        return _joined(self._parts(word, quoted=False))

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

    def _parts(self, word: str, quoted: bool) -> Iterator[_Part]:
        self.spend(1 + len(word) // 100)
        kind: Literal["fixed", "splits"] = "fixed" if quoted else "splits"
        for literal, construct in pieces_of(word, quoted):
            if literal:
                yield _Part(literal, kind)
            if construct:
                yield from self._construct(construct, kind)

    def _construct(self, text: str, kind: Literal["fixed", "splits"]) -> Iterator[_Part]:
        self.spend()
        if text[0] == "\\":
            is_escape = kind == "splits" or text[1] in '$`"\\'
            if text[1] != "\n":
                yield _Part(text[1] if is_escape else text, "fixed")
        elif text[0] == "'":
            yield _Part(text[1:-1], "fixed")
        elif text[0] == '"':
            if "@" not in text:  # an empty array is no word at all
                yield _Part("", "fixed")
            yield from self._parts(text[1:-1], quoted=True)
        elif text.startswith("$'"):
            yield _Part(text[2:-1].replace("\\n", "\n").replace("\\t", "\t"), "fixed")
        elif text.startswith(("$((", "$[")):
            parts = self._parts(text[3:-2] if text[1] == "(" else text[2:-1], quoted=True)
            yield _Part(arithmetic(_joined(parts), self.scalar), kind)
        elif text.startswith(("$(", "`")):
            yield _Part(self.output_of(text.removeprefix("$")[1:-1]), kind)
        else:
            yield from self._expansion(text if text[1] == "{" else f"${{{text[1:]}}}", kind)

    def _spread(self, values: list[str], kind: Literal["fixed", "splits"]) -> Iterator[_Part]:
        for index, value in enumerate(values):
            self.spend(1 + len(value) // 1000)
            if index:
                yield _Part("", "break")
            yield _Part(value, kind)

    def _expansion(self, text: str, kind: Literal["fixed", "splits"]) -> list[_Part]:
        found = _PARAMETER.match(text)
        if not found:
            return [_Part(unknown(), kind)]
        prefix, name, index, action = found.groups()
        values = self._elements(self.scalar(name) or "?" if prefix == "!" else name, index)
        if prefix == "#":
            size = len(values) if index in ("@", "*") else len("".join(values))
            return [_Part(unknown(name) if marked_names("".join(values)) else str(size), kind)]

        def operand() -> list[_Part]:
            return list(self._parts(text[found.end() : -1], quoted=kind == "fixed"))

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
