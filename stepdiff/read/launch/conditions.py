"""Decides `[ ... ]` and `[[ ... ]]` where the values allow it. None means that they do not."""

import operator
import re
from fnmatch import fnmatchcase

from stepdiff.read.launch.values import as_if_unset, marked_names

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def decide(test: list[str], assumed_unset: set[str]) -> bool | None:
    """Variables that nothing sets count as empty; those compared with a value are recorded."""
    for joiners, decisive in ((("||", "-o"), True), (("&&", "-a"), False)):
        depth = 0
        for at, word in enumerate(test):
            depth += (word == "(") - (word == ")")
            if word in joiners and not depth and 0 < at < len(test) - 1:
                left = decide(test[:at], assumed_unset)
                if left is decisive:
                    return decisive
                right = decide(test[at + 1 :], assumed_unset)
                return right if right is decisive or left is not None else None
    if test[:1] == ["!"] and len(test) > 1:
        return negated(decide(test[1:], assumed_unset))
    if test[:1] == ["("] and test[-1:] == [")"]:
        return decide(test[1:-1], assumed_unset)
    known = [as_if_unset(word) for word in test]
    if marked_names("".join(known)):
        return None
    if len(known) == 3:
        assumed_unset.update(marked_names("".join(test)))
    return _simple(known)


def negated(result: bool | None) -> bool | None:
    return None if result is None else not result


def _simple(test: list[str]) -> bool | None:
    match test:
        case []:
            return False
        case [value] | ["-n", value]:
            return bool(value)
        case ["-z", value]:
            return not value
        case [left, "=" | "==" | "!=" as relation, right]:
            return (left == right or fnmatchcase(left, right)) != (relation == "!=")
        case [left, "=~", right] if re.fullmatch(
            r"\^?[\w-]+\$?", right
        ):  # others can take for ever
            return bool(re.search(right, left))
        case [left, relation, right] if relation in _NUMERIC:
            if all(re.fullmatch(r"-?\d{1,18}", side) for side in (left, right)):
                return _NUMERIC[relation](int(left), int(right))
            return False  # the shell reports an error, and goes on as if it were false
    return None
