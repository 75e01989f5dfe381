"""Sums up what a file, a folder or a variable holds now, as a short text."""

# pathlib would cost several times as much for each of the thousands of paths.
# ruff: noqa: PTH110, PTH112, PTH116, PTH123, PTH207, PTH208

import functools
import glob
import hashlib
import os
import re
import stat
from collections import defaultdict

from stepdiff.probe.usage import LISTED, SOUGHT, VARIABLE
from stepdiff.records.digest import digest

FILE = "file"
HASHED_UP_TO_BYTES = 16 * 2**20
_END_BYTES = 2**18
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_MODULE_SUFFIXES = (".py", ".pyc", ".so")


class Contents(dict[str, str]):
    """Maps `KIND NAME` to its content, which is empty for what does not exist.

    Each is looked up once, so an instance serves for one moment only.
    """

    def __init__(self) -> None:
        self._entries = functools.cache(_entries_by_stem)

    def __missing__(self, key: str) -> str:
        kind, _, name = key.partition(" ")
        try:
            if kind == VARIABLE:
                content = digest(os.fsencode(os.environ[name])) if name in os.environ else ""
            elif kind == SOUGHT:
                content = self._importable_at(name)
            elif kind == LISTED:
                content = digest(sorted(set(os.listdir(os.fsencode(name))) - {b"__pycache__"}))
            else:
                content = _file_content(name)
        except (OSError, ValueError):
            content = ""
        return self.setdefault(key, content)

    def _importable_at(self, place: str) -> str:
        """Name the forms in which a module lies at a path. A folder of data is no module."""
        folder, _, module = place.rpartition("/")
        entries = self._entries(folder).get(module, ())
        forms = [entry for entry in entries if entry.endswith(_MODULE_SUFFIXES)]
        if module in entries and os.path.exists(f"{place}/__init__.py"):
            forms.append("package")
        elif module in entries and _holds_modules(place):
            forms.append("namespace")
        return " ".join(sorted(forms))


def _entries_by_stem(folder: str) -> dict[str, list[str]]:
    entries = defaultdict(list)
    for entry in os.listdir(folder) if os.path.isdir(folder) else ():
        entries[entry.partition(".")[0]].append(entry)
    return entries


def _holds_modules(folder: str) -> bool:
    return any(any(glob.iglob(form, root_dir=folder)) for form in ("*.py", "*/__init__.py"))


def _file_content(path: str) -> str:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):  # to read a pipe would block
        return "no regular file"
    if status.st_size > HASHED_UP_TO_BYTES and not _LIBRARY.search(path):
        return f"{status.st_size} bytes of {status.st_mtime_ns}"
    return _hash_once(path, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)


@functools.cache
def _hash_once(path: str, size: int, *_stamps: int) -> str:
    with open(path, "rb") as file:
        if size <= HASHED_UP_TO_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
        # A library's date differs from node to node. Its ends hold its build id and its tables.
        head = file.read(_END_BYTES)
        file.seek(-_END_BYTES, os.SEEK_END)
        return digest(size, head, file.read())
