"""Redirects the checkpoints of a script whose settings are unknown.

Overwriting, moving or deleting a checkpoint that exists ends the run. A new one is written to its
*shadow*, the same path under the scratch folder, so that no other run finds it.
"""

# pathlib is slower, and calls the very functions that are wrapped.
# ruff: noqa: PTH100, PTH103, PTH106, PTH112, PTH114, PTH118, PTH120

import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any

from stepdiff.probe.outputs.checkpoint_files import (
    begins_as_checkpoint,
    is_in_a_cache,
    is_named_as_checkpoint,
)
from stepdiff.probe.outputs.scratch import Scratch

_real_lstat, _real_listdir = os.lstat, os.listdir


class Shadows:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._root = str(scratch.folder / "files")
        self.private_folders = [f"{scratch.folder}/"]  # temporary folders are added
        self.made: set[str] = set()  # real paths that this process created

    def to_read(self, file: Any) -> Any:
        path = absolute(file)
        return self.of(path) if path and self.is_only_a_shadow(path) else file

    def to_save(self, file: Any) -> Any:
        return self.to_write(file, is_checkpoint=True)

    def to_save_in(self, folder: Any) -> Any:
        path = absolute(folder)
        return folder if not path or exists(path) else self.to_save(folder)

    def to_write(self, file: Any, is_checkpoint: bool | None = None) -> Any:
        """Return the path to write to. By default its name or content shows a checkpoint."""
        path = absolute(file)
        if not path or self._scratch.holds(path):
            return file
        if exists(file):
            if self.is_the_users(path) and (is_checkpoint or _is_checkpoint(path)):
                self._scratch.refuse("overwrite", path)
            return file
        if is_checkpoint is None:
            is_checkpoint = is_named_as_checkpoint(path)
        if is_checkpoint and not self.is_private(path):
            self._scratch.note_redirected("checkpoints")
        elif not (exists(self.of(path)) or self.is_only_a_shadow(os.path.dirname(path))):
            self.made.add(path)
            return file
        os.makedirs(os.path.dirname(self.of(path)), exist_ok=True)
        return self.of(path)

    def of(self, path: str) -> str:
        return self._root + path

    def is_only_a_shadow(self, path: str) -> bool:
        return not exists(path) and exists(self.of(path))

    def is_private(self, path: str) -> bool:
        return path.startswith(tuple(self.private_folders)) or is_in_a_cache(path)

    def is_the_users(self, path: str) -> bool:
        """Return whether this is a file, folder or link that the run must not replace."""
        if path in self.made or self.is_private(path) or not exists(path):
            return False
        mode = _real_lstat(path).st_mode
        is_stored = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        return is_stored and not path.startswith(("/dev/std", "/dev/fd/", "/proc/"))

    def spare(self, action: str, path: str) -> None:
        """End the run if `path` is, or holds, a checkpoint of the user's."""
        if any(self.is_the_users(file) and _is_checkpoint(file) for file in files_at(path)):
            self._scratch.refuse(action, path)

    def move_to_shadow(self, path: str) -> None:
        """Move a file that this process made, or a folder with all that it holds."""
        self.made.add(path)  # another rank may have made a file in this process's folder
        if exists(self.of(path)) and os.path.isdir(path):
            for name in _real_listdir(path):
                self.move_to_shadow(os.path.join(path, name))
            os.rmdir(path)
        else:
            os.makedirs(os.path.dirname(self.of(path)), exist_ok=True)
            shutil.move(path, self.of(path))
        self.made.discard(path)

    def beside(self, folder: Any) -> str:
        """Return a folder's shadow if both exist, and otherwise an empty string."""
        path = "" if isinstance(folder, bytes) else absolute(folder or ".")
        has_both = path and exists(self.of(path)) and exists(path)
        return self.of(path) if has_both else ""


def absolute(file: Any) -> str:
    """Return the absolute path, or an empty string for a descriptor or a buffer."""
    is_path = isinstance(file, str | bytes | os.PathLike) and os.fspath(file)
    return os.path.abspath(os.fsdecode(file)) if is_path else ""


def exists(path: Any) -> bool:
    """Return whether something is at this very path, without looking at its shadow."""
    try:
        _real_lstat(path)
    except (OSError, ValueError):
        return False
    return True


def _is_checkpoint(path: str) -> bool:
    return is_named_as_checkpoint(path) or begins_as_checkpoint(path)


def files_at(path: str) -> Iterator[str]:
    """Return the files under a folder, or the file or link itself."""
    if os.path.islink(path) or not os.path.isdir(path):
        return iter([path])
    return (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
