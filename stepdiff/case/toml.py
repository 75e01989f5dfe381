"""Reads a TOML file into a Struct, naming a mistake by its key and saying what is allowed."""

import difflib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

import msgspec

from stepdiff.records.errors import InputError
from stepdiff.records.secrets import learn

MAX_BYTES = 2**20

T = TypeVar("T")


def read_toml(path: Path, shape: type[T]) -> T:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than {MAX_BYTES // 2**20} MiB")
        data = path.read_bytes()
        table = msgspec.toml.decode(data.decode(json.detect_encoding(data)))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    learn(table)
    if mistake := next(_mistakes(table, shape, ""), None):
        raise InputError(f"{path}: {mistake}")
    return msgspec.convert(table, shape)


def _mistakes(value: Any, kind: Any, key: str) -> Iterator[str]:
    """Yield a message for each wrong key or value.

    msgspec does the checking. It is given one value at a time, because its messages leave out the
    name of a table.
    """
    inner = [kind, *get_args(kind)]
    struct = next((one for one in inner if hasattr(one, "__struct_fields__")), None)
    if isinstance(value, dict) and getattr(kind, "__origin__", None) is dict:
        for name, item in value.items():
            yield from _mistakes(item, inner[-1], f"{key}{name}.")
    elif isinstance(value, dict) and struct:
        fields = {field.name: field.type for field in msgspec.structs.fields(struct)}
        for name, item in value.items():
            if name in fields:
                yield from _mistakes(item, fields[name], f"{key}{name}.")
            else:
                near = [f" (did you mean {n}?)" for n in difflib.get_close_matches(name, fields, 1)]
                yield f"unknown key {key}{name}{''.join(near)}; allowed: {', '.join(fields)}"
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        shown = "" if isinstance(value, dict) else f" is {value!r}"
        allowed = f"; allowed: {', '.join(_words(kind))}" if _words(kind) else ""
        yield f"{key[:-1]}{shown}: {error}{allowed}".removeprefix(": ")


def _words(kind: Any) -> list[str]:
    """List the values that the Literals inside a type allow."""
    return [kind] if isinstance(kind, str) else [w for one in get_args(kind) for w in _words(one)]
