"""Writing to stdout, whatever it is."""

import os
import sys
from typing import Any

import msgspec


def print_text(text: str) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:  # as after `| head`
        _discard_the_rest()


def print_json(content: Any) -> None:
    """NaN becomes null. Always UTF-8, whatever the locale."""
    sys.stdout.flush()
    try:
        sys.stdout.buffer.write(msgspec.json.encode(content))
        sys.stdout.buffer.write(b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        _discard_the_rest()


def _discard_the_rest() -> None:
    """Or Python would fail again, with a traceback, when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
