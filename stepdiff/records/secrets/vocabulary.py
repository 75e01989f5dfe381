"""Tells common words from private ones, by whether stepdiff's own source has them.

That source is public, and it has the words of training, of the messages and of the stored formats.
"""

import functools
import re
from pathlib import Path

_WORD = re.compile(r"[a-z][a-z0-9]*(?:[_-][a-z0-9]+)*")


def is_common_word(text: str) -> bool:
    return bool(_WORD.fullmatch(text.lower())) and text.lower() in _words()


@functools.cache
def _words() -> frozenset[str]:
    files = Path(__file__).parents[2].glob("*/**/*.py")
    source = "\n".join(file.read_text("utf-8", "replace") for file in files)
    words = set(_WORD.findall(source.lower()))
    return frozenset(words | {part for word in words for part in re.split("[_-]", word)})
