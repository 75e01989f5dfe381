"""Decides `[ ... ]` and `[[ ... ]]` where the values allow it. None means that they do not."""

import operator
import re
from fnmatch import fnmatchcase

from stepdiff.read.launch.values import as_if_unset, marked_names

EQUALITIES = ("=", "==", "!=")
_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = (*EQUALITIES, *_NUMERIC)


class _Malformed(Exception):
    """The shell reports an error, and goes on as if the whole test were false."""


def decide(test: list[str], is_double: bool) -> bool | None:
    """Return the result of a test, or None if it is unknown. Unset variables count as empty."""
    try:
        return _decide(list(map(as_if_unset, test)), is_double)
    except _Malformed:
        return None if marked_names(as_if_unset("".join(test))) else False


def matches(text: str, pattern: str) -> bool | None:
    if pattern == "*":
        return True
    if marked_names(text + pattern) or not is_plain_pattern(pattern):
        return None
    return fnmatchcase(text, pattern)


def is_plain_pattern(pattern: str) -> bool:
    """Return whether fnmatch reads the pattern as the shell does."""
    return not re.search(r"\[[\^:]|[(\\]", pattern)


def _decide(test: list[str], is_double: bool) -> bool | None:
    if len(test) == 3 and test[1] in _BINARY:
        return _compared(test[0], test[1], test[2], is_double)
    for joiners, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        depth = 0
        for at, word in enumerate(test):
            depth += (word == "(") - (word == ")")
            if word in joiners and not depth and 0 < at < len(test) - 1:
                both = {_decide(test[:at], is_double), _decide(test[at + 1 :], is_double)}
                return decisive if decisive in both else None if None in both else not decisive
    if test[:1] == ["!"] and len(test) > 1:
        result = _decide(test[1:], is_double)
        return None if result is None else not result
    if test[:1] == ["("] and test[-1:] == [")"]:
        return _decide(test[1:-1], is_double)
    return None if marked_names("".join(test)) else _simple(test)


def _simple(test: list[str]) -> bool | None:
    match test:
        case []:
            return False
        case [value] | ["-n", value]:
            return bool(value)
        case ["-z", value]:
            return not value
        case [left, right] if left in _BINARY or right in _BINARY:
            raise _Malformed
        case [left, "=~", right] if re.fullmatch(
            r"\^?[\w-]+\$?", right
        ):  # others can take for ever
            return bool(re.search(right, left))
    return None


def _compared(left: str, relation: str, right: str, is_double: bool) -> bool | None:
    if marked_names(left + right):
        return None
    if relation in EQUALITIES:
        is_equal = matches(left, right) if is_double else left == right
        return None if is_equal is None else is_equal != (relation == "!=")
    if is_double:  # its sides are arithmetic, where 010 is 8
        left, right = left or "0", right or "0"
        if not all(re.fullmatch(r"0|-?[1-9]\d{0,17}", side) for side in (left, right)):
            return None
    elif not all(re.fullmatch(r"\s*[-+]?\d{1,18}\s*", side) for side in (left, right)):
        raise _Malformed
    return _NUMERIC[relation](int(left), int(right))
