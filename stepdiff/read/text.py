"""Decodes logs and scripts, as shells, editors and uploads save them."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

from stepdiff.read.files import MAX_BYTES, open_binary, read_head
from stepdiff.records.secrets import learn

FIRST_BLOCK_BYTES = 4096
MAX_SETTINGS_BYTES = 2**18  # of a launch script, a configuration or a list of packages
_FENCED = re.compile(r"^ {0,3}```.*\n((?:(?! {0,3}```).*\n)*)", re.MULTILINE)
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


def _encoding_of(head: bytes) -> str:
    match = from_bytes(head, cp_isolation=["utf_8", *_WIDE], preemptive_behaviour=False).best()
    return match.encoding if match and match.encoding in _WIDE else "utf-8-sig"


def decoded(head: bytes) -> str:
    """Decode the beginning of a file, in the encoding that `open_text` takes it to have."""
    return head.decode(_encoding_of(head[:FIRST_BLOCK_BYTES]), "replace")


@contextmanager
def open_text(path: Path, limit: int = MAX_BYTES) -> Iterator[TextIO]:
    """Open a file's text, with bad bytes replaced and every line ending read as a newline."""
    encoding = _encoding_of(read_head(path, FIRST_BLOCK_BYTES))
    with open_binary(path, limit) as stream:
        yield io.TextIOWrapper(stream, encoding, errors="replace")


def settings_text(path: Path) -> str:
    with open_text(path, MAX_SETTINGS_BYTES) as stream:
        learn(text := unpasted(stream.read()))
    return text


def unpasted(text: str) -> str:
    """Remove the quoting and fences of a bug report, and the characters that a browser adds."""
    text = re.sub("[\0\u200b\ufeff]", "", text).replace("\xa0", " ").lstrip("\n")
    if text.startswith("#!"):
        return text
    if all(line.startswith(">") for line in text.splitlines() if line.strip()):
        text = re.sub(r"(?m)^> ?", "", text)
    return "".join(_FENCED.findall(text + "\n")[::2]) or text
