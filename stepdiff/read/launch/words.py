"""Expands the shell's words: quotes, variables, defaults, arrays and arithmetic."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

from stepdiff.read.launch.conditions import is_plain_pattern
from stepdiff.read.launch.quoting import pieces_of
from stepdiff.read.launch.state import State, Variable
from stepdiff.read.launch.values import (
    MAX_VALUE_CHARS,
    TooComplex,
    arithmetic,
    as_if_unset,
    is_only_marks,
    marked_names,
    named_after,
    unknown,
    unset,
)

MAX_WORK = 300_000  # statements and expansions, plus words and kilobytes produced

_PARAMETER = re.compile(
    r"\$\{([#!]?)(\w+|[@*#?$!])(?:\[([^\]]*)\])?(:?[-=+?]|##?|%%?|//?|\^\^|,,|:|(?=\}$))"
)
_BRACES = re.compile(r"\{(?:([^{},]*,[^{}]*)|([-\w]+\.\.[-\w.]+))\}")
_CHANGES = re.compile(
    r"\b([A-Za-z_]\w*)(?:\[[^\]]*\])?\s*(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)"
    r"|(?:\+\+|--)\s*([A-Za-z_]\w*)"
)
_STEP = re.compile(r"\s*(\w+)\s*(?:([-+*/]?)=(?!=)([^,]*)|([-+])\4\s*)")
_SET_BY_BASH = re.compile(r"S?RANDOM|(EPOCH)?SECONDS|BASH_REMATCH|PIPESTATUS|REPLY|MAPFILE|OLDPWD")
_NO_BLANKS = str.maketrans("", "", " \t\n")


class _Part(NamedTuple):
    text: str
    kind: Literal["fixed", "splits", "break"]  # a break parts an array's elements


class Words:
    def __init__(self) -> None:
        self.state = State()
        self.work = 0

    def output_of(self, command: str) -> str:
        return unknown()

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise TooComplex

    def fields(self, written: Sequence[str]) -> list[str]:
        """Expand written words into the words that a command would receive."""
        blanks = "".join(filter(str.isspace, self.separators()))
        words: list[str] = []
        for word in (word for one in written for word in self._without_braces(one)):
            is_open = False
            for text, kind in self._parts(word, quoted=False):
                pieces = re.split(f"[{blanks}]+", text) if blanks and kind == "splits" else [text]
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
        """Expand a word as the right side of an assignment, which is not split."""
        return _joined(self._parts(word, quoted=False))

    def pattern(self, word: str) -> str:
        """Expand a word into a pattern for fnmatch, in which quoted text matches only itself."""
        parts = self._parts(word, quoted=False)
        return _joined(
            p._replace(text=glob.escape(p.text)) if p.kind == "fixed" else p for p in parts
        )

    def separators(self) -> str:
        return next(iter(self.state.variables.get("IFS", Variable([])).values), " \t\n")

    def scalar(self, name: str) -> str:
        return next(iter(self.lookup(name)), "")

    def lookup(self, name: str) -> list[str]:
        given = self.state.positional
        if name in ("@", "*"):
            return given or []
        if name == "#":
            return [unknown() if _known_length(given or []) is None else str(len(given or []))]
        if name.isdecimal() and given is not None and len(name) < 4 and int(name):
            return _element(given, int(name) - 1, "")
        if variable := self.state.variables.get(name):
            return [unknown(name)] if variable.kind == "unfollowed" else variable.values
        if _SET_BY_BASH.fullmatch(name):
            return [unknown(name)]
        return [unset(name) if name[-1].isalnum() or name.isidentifier() else unknown()]

    def set(self, name: str, values: list[str]) -> None:
        self.spend(len(values) // 50 + sum(map(len, values)) // 1000)
        _, exported, kind = self.state.variables.get(name, Variable([]))
        if not exported and self.state.exports_all is not False:
            exported = self.state.exports_all
        values = [named_after(name, value) for value in values]
        self.state.put(
            name, Variable(values, exported, "plain" if kind == "plain" else "unfollowed")
        )

    def calculate(self, expression: str) -> str:
        """Evaluate arithmetic. Of what sets variables, only one step such as `i++` is followed."""
        changed = changed_by(expression)
        if not changed:
            return arithmetic(expression, self.scalar)
        step = _STEP.fullmatch(expression) if len(changed) == 1 else None
        if not step:
            for name in changed:
                self.set(name, [unknown(name)])
            return unknown()
        before, sign, amount = self.scalar(step[1]), step[2] or step[4], step[3] or "1"
        result = arithmetic(f"{step[1]} {sign} ({amount})" if sign else amount, self.scalar)
        self.set(step[1], [result])
        return arithmetic(before, self.scalar) if step[4] else result

    def _without_braces(self, word: str) -> Iterator[str]:
        """Expand braces, which make several words of `a{1..3}` or `a{x,y}`."""
        self.spend(len(word) // 100)
        pieces = pieces_of(word, quoted=False) if "{" in word else ()
        found = _BRACES.search("".join(literal + "?" * len(rest) for literal, rest in pieces))
        if not found:
            yield word
            return
        if found[1]:
            ends = accumulate(len(part) + 1 for part in found[1].split(","))
            cuts = pairwise([found.start(1), *(found.start(1) + end for end in ends)])
            choices = [word[start : end - 1] for start, end in cuts]
        else:
            span = re.fullmatch(r"(0|[1-9]\d{0,2})\.\.(0|[1-9]\d{0,2})", found[2])
            choices = list(map(str, range(int(span[1]), int(span[2]) + 1))) if span else []
        if not choices or "{" in found.string[: found.start()]:  # nested
            yield unknown()
            return
        for choice in choices:
            self.spend()
            yield from self._without_braces(word[: found.start()] + choice + word[found.end() :])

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
            plain = text[2:-1].replace("\\n", "\n").replace("\\t", "\t")
            yield _Part(unknown() if "\\" in plain else plain, "fixed")
        elif text.startswith(("$((", "$[")):
            parts = self._parts(text[3:-2] if text[1] == "(" else text[2:-1], quoted=True)
            yield _Part(self.calculate(_joined(parts)), kind)
        elif text.startswith(("$(", "`")):
            yield from self._spread([self.output_of(text.removeprefix("$")[1:-1])], kind)
        else:
            yield from self._expansion(text if text[1] == "{" else f"${{{text[1:]}}}", kind)

    def _spread(self, values: list[str], kind: Literal["fixed", "splits"]) -> Iterator[_Part]:
        others = self.separators().translate(_NO_BLANKS) if kind == "splits" else ""
        for index, value in enumerate(values):
            self.spend(1 + len(value) // 1000)
            if index:
                yield _Part("", "break")
            is_split_otherwise = marked_names(others) or any(char in value for char in others)
            yield _Part(unknown() if is_split_otherwise else value, kind)

    def _expansion(self, text: str, kind: Literal["fixed", "splits"]) -> list[_Part]:
        found = _PARAMETER.match(text)
        if not found or (found[1] == "!" and found[3]):
            return [_Part(unknown(), kind)]
        prefix, name, index, action = found.groups()
        name = self.scalar(name) or "?" if prefix == "!" else name
        values, operand = self._elements(name, index), text[found.end() : -1]
        is_list, label = (index or name) in ("@", "*"), name if name.isidentifier() else ""
        if prefix == "#":
            size = len(values) if is_list else len("".join(values))
            return [_Part(unknown(label) if marked_names("".join(values)) else str(size), kind)]

        given = as_if_unset(" ".join(values))
        is_own = name in self.state.variables or (not label and self.state.positional is not None)
        has_value = bool(given) or (":" not in action and is_own and bool(values))
        if action in (":-", "-", ":=", "=") and not has_value:
            parts = list(self._parts(operand, quoted=kind == "fixed"))
            if "=" in action:
                self.set(name, [_joined(parts)])
            return parts
        if action in (":=", "=", ":+", "+") and is_only_marks(given):
            return [_Part(unknown(label), kind)]
        if action in (":+", "+"):
            return list(self._parts(operand, quoted=kind == "fixed")) if has_value else []
        if action == ":" and is_list:
            values = _sliced(values if index else [unknown(), *values], operand, label)
        elif action and action[-1] not in "-=?":
            self.spend(sum(map(len, values)))
            old, *new = re.split(r"(?<!\\)/", operand, maxsplit=1) if "/" in action else [operand]
            pattern, replacement = self.pattern(old), self.value("".join(new))
            values = [_edited(value, action, pattern, replacement, label) for value in values]
        if (index or name) == "*" and kind == "fixed":
            values = [self.separators()[:1].join(values)]
        return list(self._spread(values, kind))

    def _elements(self, name: str, index: str | None) -> list[str]:
        values = self.lookup(name)
        if index in ("@", "*") or name in ("@", "*"):
            return values
        if not index or values == [unset(name)]:
            return values[:1]
        position = self.calculate(self.value(f'"{index}"'))
        return [unknown(name)] if marked_names(position) else _element(values, int(position), name)


def changed_by(expression: str) -> list[str]:
    return [one or other for one, other in _CHANGES.findall(expression)]


def _known_length(values: list[str]) -> int | None:
    return None if any(is_only_marks(as_if_unset(value)) for value in values) else len(values)


def _element(values: list[str], position: int, name: str) -> list[str]:
    """Return one element of an array. It is unknown if an unknown one precedes it."""
    passed = values[:position] if position >= 0 else values[position:]
    return [unknown(name)] if _known_length(passed) is None else values[position:][:1]


def _sliced(values: list[str], operand: str, name: str) -> list[str]:
    span = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", operand)
    if not span or _known_length(values[not name :]) is None:
        return [unknown(name)]
    return values[int(span[1]) :][: int(span[2] or len(values))]


def _joined(parts: Iterable[_Part]) -> str:
    text = "".join(" " if part.kind == "break" else part.text for part in parts)
    if len(text) > MAX_VALUE_CHARS:
        raise TooComplex
    return text


def _edited(value: str, action: str, pattern: str, replacement: str, name: str) -> str:
    """Apply an expansion such as `${x%.*}`, `${x/a/b}` or `${x:1:2}` to a value."""
    is_long = len(value) > 2000 or len(pattern) > 200
    if marked_names(value + pattern) or is_long or not is_plain_pattern(pattern):
        return unknown(name)
    if action in ("^^", ",,"):
        return unknown(name) if pattern else value.upper() if action == "^^" else value.lower()
    if action in ("/", "//"):
        if not pattern or set(pattern) & set("*?[#%") or "&" in replacement:
            return unknown(name)
        return value.replace(pattern, replacement, -1 if action == "//" else 1)
    if action == ":":
        span = re.fullmatch(r"\s*(0|-?[1-9]\d{0,8})(?::(0|[1-9]\d{0,8}))?", pattern)
        if not span or int(span[1]) < -len(value):
            return unknown(name)
        return value[int(span[1]) :][: int(span[2] or len(value))]
    cuts = range(len(value) + 1)
    for cut in reversed(cuts) if action in ("##", "%") else cuts:
        removed, kept = (value[:cut], value[cut:]) if "#" in action else (value[cut:], value[:cut])
        if fnmatchcase(removed, pattern):
            return kept
    return value
