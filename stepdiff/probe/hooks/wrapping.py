"""Replaces a function of another package with one that is handed the original."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from stepdiff.probe.hooks.imports import after_import

Around = Callable[..., Any]  # takes the original function, and then its arguments


def wrap(module: str, name: str, around: Around) -> None:
    """Wrap a function, or a `Class.method`, once its module is imported, if this version has it."""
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
    """Wraps a built-in function. A Python function would become a method if a class held it."""

    def __init__(self, original: Any, around: Around) -> None:
        functools.update_wrapper(self, original)
        self._original, self._around = original, around

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._around(self._original, *args, **kwargs)
