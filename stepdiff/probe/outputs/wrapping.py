"""Replaces a function of another package with one that is handed the original."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from stepdiff.probe.hooks.imports import after_import

Around = Callable[..., Any]  # takes the original function, and then its arguments


def wrap(module: str, name: str, around: Around) -> None:
    """`name` may be `Class.method`. A version that lacks it is left alone."""
    *classes, last = name.split(".")

    def replace(owner: Any) -> None:
        for part in classes:
            owner = getattr(owner, part, None)
        original = owner and getattr(owner, last, None)
        if isinstance(original, property):
            setattr(owner, last, original.setter(_wrapped(original.fset, around)))
        elif original:
            setattr(owner, last, wrapper := _wrapped(original, around))
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
                if owner is os and original in able:  # shutil looks its functions up here
                    able.add(wrapper)

    after_import(module, replace)


def changing(**changes: Callable[[Any], Any]) -> Around:
    """Pass each of the named parameters through its function, however the caller gave it."""

    def around(original: Any, /, *args: Any, **kwargs: Any) -> Any:
        positional, names = list(args), _parameters(original)
        for name, change in changes.items():
            if name in names[: len(args)]:
                positional[names.index(name)] = change(args[names.index(name)])
            else:
                kwargs[name] = change(kwargs.get(name))
        return original(*positional, **kwargs)

    return around


@functools.cache
def _parameters(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)


def _wrapped(original: Any, around: Around) -> Any:
    if inspect.isbuiltin(original) or isinstance(original, _Builtin):
        return _Builtin(original, around)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return around(original, *args, **kwargs)

    return wrapper


class _Builtin:
    """Like a built-in function, and unlike a Python one, this is no method when a class has it."""

    def __init__(self, original: Any, around: Around) -> None:
        functools.update_wrapper(self, original)
        self._original, self._around = original, around

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)
