"""Writes the patch that undoes some edits, in the form that `git apply` takes."""

import difflib
import hashlib
import os
import re
import string
import zlib
from base64 import b85encode
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO

from stepdiff.search.edits.applying import mixed
from stepdiff.search.edits.model import B, Edit

_NEEDS_QUOTES = re.compile(rb'["\\\x00-\x1f]')
_LINE_LENGTHS = (string.ascii_uppercase + string.ascii_lowercase).encode()  # "A" is one byte


def undoing_patch(edits: Sequence[Edit], repository_path: Callable[[str], str] = str) -> bytes:
    """Return the patch for the candidate. `repository_path` maps an edit's path to git's."""
    before = {edit.path: edit.sides[B].file.content for edit in edits}
    return b"".join(
        line
        for path, after in mixed(edits, B).items()
        if after != before[path]
        for line in _file_diff(os.fsencode(repository_path(path)), before[path], after)
    )


def _file_diff(path: bytes, old: bytes | None, new: bytes | None) -> Iterator[bytes]:
    names = _quoted(b"a/" + path), _quoted(b"b/" + path)
    yield b"diff --git %s %s\n" % names
    if old is None or new is None:
        yield b"%s file mode 100644\n" % (b"new" if old is None else b"deleted")
    if b"\0" in (old or b"") + (new or b""):
        yield from _binary_diff(old, new)
        return
    end = b"\t" if b" " in path else b""
    old_name = b"/dev/null" if old is None else names[0] + end
    new_name = b"/dev/null" if new is None else names[1] + end
    # Git ends a line at "\n" alone, as readlines does.
    old_lines, new_lines = (BytesIO(content or b"").readlines() for content in (old, new))
    for line in difflib.diff_bytes(difflib.unified_diff, old_lines, new_lines, old_name, new_name):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _quoted(name: bytes) -> bytes:
    escaped = _NEEDS_QUOTES.sub(lambda found: b"\\%03o" % ord(found[0]), name)
    return name if escaped == name else b'"%s"' % escaped


def _binary_diff(old: bytes | None, new: bytes | None) -> Iterator[bytes]:
    yield b"index %s..%s\n" % (_blob_id(old), _blob_id(new))
    yield b"GIT binary patch\nliteral %d\n" % len(new or b"")
    packed = BytesIO(zlib.compress(new or b""))
    while chunk := packed.read(len(_LINE_LENGTHS)):
        yield b"%c%s\n" % (_LINE_LENGTHS[len(chunk) - 1], b85encode(chunk, pad=True))
    yield b"\n"


def _blob_id(content: bytes | None) -> bytes:
    if content is None:
        return b"0" * 40
    blob = b"blob %d\0%s" % (len(content), content)
    return hashlib.sha1(blob, usedforsecurity=False).hexdigest().encode()
