"""Reads a TOML file into a Struct, naming a mistake by its key and saying what is allowed."""

import codecs
import difflib
import tomllib
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from stepdiff.records.errors import InputError

MAX_BYTES = 2**20
T = TypeVar("T")
_PLAIN = {
    inspect.StrType: "text in quotes",
    inspect.IntType: "a whole number",
    inspect.FloatType: "a number",
    inspect.BoolType: "true or false",
    inspect.VarTupleType: "a list",
    inspect.DictType: "a table",
    inspect.StructType: "a table",
}


def read_toml(path: Path, shape: type[T]) -> T:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: larger than {MAX_BYTES // 2**20} MiB")
        data = path.read_bytes()
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        table = tomllib.loads(data.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from error
    if mistake := _first_mistake(table, inspect.type_info(shape), ""):
        raise InputError(f"{path}: {mistake}")
    return msgspec.convert(table, shape)


def _first_mistake(value: Any, expected: inspect.Type, key: str) -> str | None:
    options = expected.types if isinstance(expected, inspect.UnionType) else (expected,)
    options = tuple(option for option in options if not isinstance(option, inspect.NoneType))
    for option in options:
        if isinstance(option, inspect.StructType) and isinstance(value, dict):
            return _mistake_in_table(value, option, f"{key}." if key else "")
        if isinstance(option, inspect.DictType) and isinstance(value, dict):
            found = (_first_mistake(v, option.value_type, f"{key}.{k}") for k, v in value.items())
            return next(filter(None, found), None)
        if isinstance(option, inspect.VarTupleType) and isinstance(value, list):
            found = (
                _first_mistake(v, option.item_type, f"{key}[{i}]") for i, v in enumerate(value)
            )
            return next(filter(None, found), None)
        if _fits(value, option):
            return None
    return f"{key} is {value!r}, but must be {' or '.join(map(_describe, options))}"


def _mistake_in_table(table: dict[str, Any], shape: inspect.StructType, prefix: str) -> str | None:
    fields = {field.name: field for field in shape.fields}
    for name, value in table.items():
        if name not in fields:
            near = difflib.get_close_matches(name, fields, n=1)
            hint = f" (did you mean {near[0]}?)" if near else ""
            return f"unknown key {prefix}{name}{hint}; allowed: {', '.join(fields)}"
        if mistake := _first_mistake(value, fields[name].type, prefix + name):
            return mistake
    missing = [name for name, field in fields.items() if field.required and name not in table]
    return f"the key {prefix}{missing[0]} is missing" if missing else None


def _fits(value: Any, expected: inspect.Type) -> bool:
    match expected:
        case inspect.LiteralType(values=values):
            return value in values
        case inspect.StrType():
            return isinstance(value, str)
        case inspect.BoolType():
            return isinstance(value, bool)
        case inspect.IntType(ge=least):
            return type(value) is int and (least is None or value >= least)
        case inspect.FloatType(gt=floor):
            return type(value) in (int, float) and (floor is None or value > floor)
    return False


def _describe(expected: inspect.Type) -> str:
    match expected:
        case inspect.LiteralType(values=values):
            return "one of " + ", ".join(f'"{value}"' for value in values)
        case inspect.IntType(ge=int(least)):
            return f"a whole number from {least} up"
        case inspect.FloatType(gt=floor) if floor is not None:
            return f"a number above {floor}"
    return _PLAIN[type(expected)]
