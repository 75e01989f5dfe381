"""Finds the files that a script calls or sources. None outside the user's folder is opened."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from stepdiff.read.launch.pasted import as_typed
from stepdiff.read.launch.values import known_end, shown
from stepdiff.read.text import settings_text
from stepdiff.records.errors import InputError


class Neighbours:
    def __init__(self, script: Path, folder: Path | None) -> None:
        self.root = (folder or script.parent).resolve()
        self.open_files = [script.parent.resolve() / script.name]
        self.texts: dict[Path, str] = {}  # of those that were read
        self.missing: list[str] = []
        self.notes: list[str] = []

    def has(self, name: str, directory: str) -> bool:
        return self._find(name, directory)[1]

    def text(self, name: str, directory: str) -> tuple[Path, str] | None:
        file, is_exact = self._find(name, directory)
        if not file:
            return None
        try:
            if file not in self.texts:
                self.texts[file] = settings_text(file)
        except InputError:
            return None
        if not is_exact:
            self.notes.append(f"{file.relative_to(self.root)} was taken for {shown(name)}")
        return file, self.texts[file]

    @contextmanager
    def opened(self, name: str, directory: str) -> Iterator[str | None]:
        found = self.text(name, directory)
        self.open_files += found[:1] if found else ()
        yield as_typed(found[1]) if found else None
        if found:
            self.open_files.pop()

    def _find(self, name: str, directory: str) -> tuple[Path | None, bool]:
        """Return the file that a name means, and whether its whole path matched.

        Files get moved for a bug report, so the path's first folders may be left off.
        """
        end = known_end(name)
        if len(end) > 1000 or (end != name and not end.startswith("/")):
            return None, False
        parts = PurePosixPath(end if end == name else end.lstrip("/")).parts
        started_in, caller = self.open_files[0].parent, self.open_files[-1].parent
        # An unknown beginning is mostly the calling script's folder; a relative path is not.
        bases = [started_in / known_end(directory).lstrip("/"), started_in, caller, self.root]
        for skipped in range(len(parts)):
            for base in bases if end == name else [caller, *bases]:
                file = Path(os.path.normpath(base.joinpath(*parts[skipped:])))
                if file not in self.open_files and self._is_inside(file):
                    return file, not skipped
        return None, False

    def _is_inside(self, file: Path) -> bool:
        is_file = file.is_relative_to(self.root) and os.path.isfile(file)  # noqa: PTH113
        return is_file and file.resolve().is_relative_to(self.root)
