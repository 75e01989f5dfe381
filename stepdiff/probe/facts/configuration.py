"""Lists the configuration objects that the process built, which show a changed default."""

import argparse
import contextlib
import enum
import functools
import gc
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any

import torch

MAX_FIELDS, MAX_VALUES, MAX_ITEMS, LONGEST_TEXT = 3000, 4, 64, 300
_CONFIGURATION = re.compile(r"(Config|Configuration|Settings|Options|Policy|Args|Arguments)$")
_LIBRARIES = {*sys.stdlib_module_names, "stepdiff", "torch", "numpy", "sympy", "triton"}
_PLAIN = (bool, int, float, type(None), enum.Enum, torch.dtype)


def built_configuration() -> dict[str, str]:
    """Return the live objects' values by `Class.field`. Values that disagree are all listed."""
    is_wanted: Callable[[type], bool] = functools.cache(_is_configuration)
    values: dict[str, set[str]] = defaultdict(set)
    for one in gc.get_objects():
        # A metaclass may define hashing, and no class of configuration has one that does.
        if type(type(one)).__hash__ is type.__hash__ and is_wanted(type(one)):
            with contextlib.suppress(Exception):  # one that is half built must not end the run
                for name, text in _fields(one):
                    values[f"{type(one).__name__}.{name}"].add(text)
    return {
        name: " or ".join(sorted(values[name])[:MAX_VALUES]) for name in sorted(values)[:MAX_FIELDS]
    }


def _is_configuration(kind: type) -> bool:
    if kind is argparse.Namespace:  # Megatron's log lists its own
        return "megatron.training" not in sys.modules
    if issubclass(kind, torch.optim.Optimizer):
        return True
    if not _CONFIGURATION.search(kind.__name__) or kind.__module__.split(".")[0] in _LIBRARIES:
        return False
    # The plain classes of installed packages are mostly their own state, such as a logger's.
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return hasattr(kind, "__dataclass_fields__") or "-packages/" not in file


def _fields(one: Any) -> Iterator[tuple[str, str]]:
    kind = type(one)
    if isinstance(one, torch.optim.Optimizer):
        fields = dict(one.defaults)
    else:
        shared = (item for base in reversed(kind.__mro__) for item in vars(base).items())
        fields = {name: value for name, value in shared if not hasattr(type(value), "__get__")}
        declared = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "_fields", ())
        fields |= {name: getattr(one, name, None) for name in declared}
        fields |= getattr(one, "__dict__", {})
    for name, value in fields.items():
        if name.startswith("_"):
            continue
        # By key, so that a secret in a dict is known by its name.
        is_named = type(value) is dict and all(type(key) is str for key in value)
        if is_named and 0 < len(value) <= MAX_ITEMS:
            yield from ((f"{name}.{key}", _text(item)) for key, item in value.items())
        else:
            yield name, _text(value)


def _text(value: Any, depth: int = 0) -> str:
    """Return a text that is the same in every process, so without addresses or a set's order."""
    if isinstance(value, str | PurePath):
        # Not cut, as half a secret or half a path would escape the scrubbing.
        return str(value) if len(str(value)) <= LONGEST_TEXT else "(a long text)"
    if isinstance(value, _PLAIN):
        return str(value)
    if isinstance(value, list | tuple | set | frozenset | dict) and depth < 2:
        if len(value) > MAX_ITEMS or (isinstance(value, dict) and value):
            return f"({len(value)} items)"
        items = [_text(item, depth + 1) for item in value]
        return f"[{', '.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
    if isinstance(value, functools.partial):
        return _text(value.func, depth)
    is_code = isinstance(value, type | FunctionType | MethodType | type(len))
    return value.__name__ if is_code else type(value).__name__
