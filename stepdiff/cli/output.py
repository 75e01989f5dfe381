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
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_json(content: Any) -> None:
    """NaN becomes null. Always UTF-8, whatever the locale."""
    sys.stdout.flush()
    try:
        sys.stdout.buffer.write(msgspec.json.encode(content))
        sys.stdout.buffer.write(b"\n")
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
