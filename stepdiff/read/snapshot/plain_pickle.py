"""Loads a pickle that holds plain data, and refuses any other before unpickling begins.

Refusing find_class() alone stops code from running, but a few bytes of plain opcodes can still
claim gigabytes (a huge memo index or string length) or never finish (a nested tuple as a key).
So the opcodes are checked first, by a regular expression, as pickletools is far too slow.
"""

import pickle
import re
from pathlib import Path
from typing import Any, BinaryIO

from stepdiff.read.files import open_binary
from stepdiff.records.errors import InputError

MAX_SNAPSHOT_BYTES = 2**30  # after decompression; about five million events
MAX_CONTAINERS = 25_000_000
MAX_STRING_BYTES = 2**20
_CHUNK = 4 * MAX_STRING_BYTES

_FRAME = rb"\x95....\0\0\0\0"
_NUMBER = rb"K.|M..|J....|G.{8}|[N\x88\x89]|\x8a(?:%s)" % b"|".join(
    b"\\x%02x.{%d}" % (size, size) for size in range(10)
)
_SHORT_STRING = rb"\x8c(?:%s)" % b"|".join(b"\\x%02x.{%d}" % (size, size) for size in range(256))
# The repeat is bounded to bound its memory. A possessive one goes wrong before Python 3.11.5.
_PLAIN_OPCODES = re.compile(
    rb"""(?: h. | j....                         # fetch from the memo
           | [\x94}\])(suae]                    # memoize; make and fill dicts and lists
           | %(number)s (?: %(number)s \x86     # a number, or a pair of them (a pool's id)
                          | (?=.{40}) )         # not at a chunk's end, which may split a pair
           | %(string)s | %(frame)s | q. | r...[\0-\3] | \x80[\2-\5]
        ){1,4096}"""
    % {
        b"number": b"(?:%s)(?:%s)?" % (_NUMBER, _FRAME),
        b"string": _SHORT_STRING,
        b"frame": _FRAME,
    },
    re.DOTALL | re.VERBOSE,
)
_PADDING = b"\xff" * 40  # no opcode
_NAMES_CODE = b"ci\x93\x82\x83\x84"


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError("it names a class or function")


def load_plain_pickle(path: Path) -> Any:
    for check in (_too_large, _first_problem):  # neither keeps what it has read
        with open_binary(path, MAX_SNAPSHOT_BYTES) as stream:
            if problem := check(stream):
                raise InputError(f"{path}: {problem}")
    with open_binary(path, MAX_SNAPSHOT_BYTES) as stream:
        try:
            return _PlainUnpickler(stream).load()
        except InputError:
            raise
        except Exception as error:  # pickle promises no particular kind
            raise InputError(f"{path}: a corrupt pickle ({error}). Copy it again.") from error


def _too_large(stream: BinaryIO) -> str:
    containers = 0
    while chunk := stream.read(_CHUNK):
        containers += chunk.count(b"}") + chunk.count(b"]")
        if containers > MAX_CONTAINERS:
            return f"holds more than the limit of {MAX_CONTAINERS:,} dicts and lists"
    return ""


def _first_problem(stream: BinaryIO) -> str:
    pending = b""
    while True:
        chunk = stream.read(_CHUNK)
        data = pending + (chunk or _PADDING)
        stop = _skip_plain(data)
        opcode = data[stop : stop + 1]
        if opcode == b".":
            return ""
        if opcode and opcode in _NAMES_CODE:
            return (
                "a pickle that names a class or function, which loading would run. Refused "
                "unexecuted; an allocator snapshot holds plain data only."
            )
        if not chunk or len(data) - stop > MAX_STRING_BYTES + 5:
            return "cut off, corrupt, or a pickle of something other than an allocator snapshot"
        pending = data[stop:]


def _skip_plain(data: bytes) -> int:
    """Return the position of the first opcode that is not plain, or not whole."""
    position = 0
    while True:
        while match := _PLAIN_OPCODES.match(data, position):
            position = match.end()
        if data[position : position + 1] != b"X":  # a string with a four-byte length
            return position
        length = int.from_bytes(data[position + 1 : position + 5], "little")
        if length > MAX_STRING_BYTES or position + 5 + length > len(data):
            return position
        position += 5 + length
