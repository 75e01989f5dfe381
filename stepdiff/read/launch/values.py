"""Shell values that may be partly unknown, and shell arithmetic.

An unknown part is a marked name inside the string, so it travels wherever the value is used.
"""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

UNSET, UNKNOWN, _END = "\ue000", "\ue001", "\ue002"  # from the environment; from running something
MAX_VALUE_CHARS = 2**20

_MARK = re.compile(f"[{UNSET}{UNKNOWN}]([^{_END}]*){_END}")
_PLACEHOLDER = re.compile(r"(?<![<\w])</?[A-Za-z][\w ./:-]{0,80}[\w/]>")
_HIDE = str.maketrans("<> ", "\ue003\ue004\ue005")
_REVEAL = str.maketrans("\ue003\ue004\ue005", "<> ")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    ast.Mod: lambda a, b: abs(a) % abs(b) * (1 if a >= 0 else -1),
    ast.Pow: lambda a, b: a ** min(max(b, 0), 64),
    ast.LShift: lambda a, b: a << (b & 63),
    ast.RShift: lambda a, b: a >> (b & 63),
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class TooComplex(Exception):
    pass


def unset(name: str) -> str:
    return f"{UNSET}{name}{_END}"


def unknown(name: str = "") -> str:
    return f"{UNKNOWN}{name}{_END}"


def marked_names(text: str) -> list[str]:
    return _MARK.findall(text)


def is_only_marks(text: str) -> bool:
    return bool(text) and not _MARK.sub("", text)


def as_if_unset(text: str) -> str:
    """Return the value that the text has if the script gets no arguments and no environment."""
    return re.sub(f"{UNSET}[^{_END}]*{_END}", "", text)


def known_end(text: str) -> str:
    return text.rpartition(_END)[2]


def named_after(variable: str, text: str) -> str:
    """Name an unknown value after its variable, so that `DIR=$1` is shown as ${DIR}.

    An unknown part of a string of flags keeps its own name.
    """
    if " " in text.strip():
        return text
    return re.sub(f"(?<=[{UNSET}{UNKNOWN}])\\d*(?={_END})", variable, text)


def with_placeholders_hidden(script: str) -> str:
    """Hide placeholders like `--save <your folder>`, which the shell takes for redirections."""
    return _PLACEHOLDER.sub(lambda found: found[0].translate(_HIDE), script)


def shown(text: str) -> str:
    text = text.translate(_REVEAL)
    return _MARK.sub(lambda mark: f"${{{mark[1]}}}" if mark[1] else "$(...)", text)


def without_marks(text: str) -> str:
    return re.sub("[\ue000-\ue17f]", "", text)  # nor what stands for hidden characters


def agreed(name: str, values: list[list[str]]) -> list[str]:
    """Return a variable's value after several branches. It is known as far as they agree."""
    if all(value == values[0] for value in values):
        return values[0]
    is_array = any(len(value) > 1 for value in values)
    words = values if is_array else ["".join(value).split() for value in values]
    common: list[str] = []
    for column in zip(*words, strict=False):
        flag = re.fullmatch(r"--([\w-]+)", "".join(common[-1:]))
        if len(set(column)) == 1 and column[0] != unknown(name):
            common.append(column[0])
        elif flag and not any(word.startswith("--") or word == unknown(name) for word in column):
            common.append(unknown(flag[1].replace("-", "_")))  # the flags after it may still agree
        else:
            break
    if any(len(one) != len(common) for one in words) or UNKNOWN not in "".join(common):
        common.append(unknown(name))
    return common if is_array else [" ".join(common)]


def with_element(old: list[str], target: str, value: str, name: str) -> list[str]:
    index = re.fullmatch(r"\[(\d{1,9})\]", target)
    if not index or int(index[1]) > len(old) or UNKNOWN in "".join(old):
        return [unknown(name)]
    return [*old[: int(index[1])], value, *old[int(index[1]) + 1 :]]


def arithmetic(expression: str, value_of: Callable[[str], str]) -> str:
    """Return the result in decimal, or the marks of the unknown values that it depends on."""
    if not marked_names(expression):
        expression = re.sub(r"\b[A-Za-z_]\w*", lambda name: f"({value_of(name[0])})", expression)
    if names := marked_names(expression):
        return "".join(map(unknown, dict.fromkeys(names)))
    try:
        return str(_evaluate(" ".join(expression.replace("()", "0").split())))
    except (SyntaxError, ValueError, KeyError, ArithmeticError, MemoryError):
        return unknown()


def _evaluate(text: str) -> int:
    if len(text) > 2000 or not re.fullmatch(r"[\d ()+*/%<>=!&|?:-]+", text):
        raise ValueError(text)
    if choice := re.fullmatch(r"([^?]*)\?([^:]*):(.*)", text):
        return _evaluate(choice[2] if _evaluate(choice[1]) else choice[3])
    python = text.replace("&&", " and ").replace("||", " or ").strip()
    return _value(ast.parse(python, mode="eval").body)


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int(number)):
            result = number
        # Python binds these otherwise than the shell.
        case (
            ast.UnaryOp(operand=ast.BinOp(op=ast.Pow()))
            | ast.Compare(left=ast.BinOp(op=ast.BitAnd() | ast.BitOr()))
            | ast.Compare(comparators=[ast.BinOp(op=ast.BitAnd() | ast.BitOr())])
        ):
            raise ValueError(node)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            result = _OPERATORS[type(op)](_value(left), _value(right))
        case ast.UnaryOp(sign, operand):
            result = _OPERATORS[type(sign)](_value(operand))
        case ast.BoolOp(join, values):
            result = (all if isinstance(join, ast.And) else any)(map(_value, values))
        case _:
            raise ValueError(node)
    if abs(result) >= 2**63:
        raise OverflowError
    return int(result)
