"""Decode text as shells, editors and uploads save it."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from stepdiff.read.files import MAX_BYTES, open_binary, read_head
from stepdiff.records.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16's, which it begins with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NARROW_TEXT = re.compile(rb"[ -~]{60}")  # wide text has zeros or other bytes in between


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("stepdiff.cp1252", _as_windows_text)


def encoding_of(head: bytes) -> str:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # With no mark, wide encodings show in where mostly-ASCII text has its zero bytes.
    zeros = tuple(head[at:4096:4].count(0) > 0.8 * len(head[at:4096:4]) for at in range(4))
    return {
        (False, True, False, True): "utf-16-le",
        (True, False, True, False): "utf-16-be",
        (False, True, True, True): "utf-32-le",
        (True, True, True, False): "utf-32-be",
    }.get(zeros, "utf-8-sig")  # type: ignore[arg-type]


@contextmanager
def open_text(path: Path, limit: int = MAX_BYTES) -> Iterator[TextIO]:
    """The file's text, with every kind of line ending read as a newline."""
    encoding = encoding_of(read_head(path, 4096))
    with open_binary(path, limit) as stream:
        source = stream if encoding == "utf-8-sig" else io.BufferedReader(_Wide(stream, path))
        yield io.TextIOWrapper(source, encoding, errors="stepdiff.cp1252")


class _Wide(io.RawIOBase):
    """UTF-8 that was appended to UTF-16 would decode without an error, as other letters."""

    def __init__(self, source: BinaryIO, path: Path) -> None:
        self.source, self.path = source, path

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self.source.read(len(buffer))
        if _NARROW_TEXT.search(block):
            raise InputError(f"{self.path}: its encoding changes part-way. Save the parts apart.")
        buffer[: len(block)] = block
        return len(block)
