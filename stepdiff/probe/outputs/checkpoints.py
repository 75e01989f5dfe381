"""Guards the checkpoints of a script whose settings are unknown, where it touches their files.

Overwriting, moving or deleting a checkpoint that exists ends the run. A new one is written to its
*shadow*, the same path under the scratch folder, so that no other run finds it. The script still
finds it, because a path that does not exist is tried again at its shadow.

Python's file functions are wrapped. An audit hook would be called by every `id()` in a timed step,
and could not redirect anything.
"""

# pathlib is slower, and calls the very functions that are wrapped.
# ruff: noqa: PTH100, PTH103, PTH106, PTH112, PTH113, PTH114, PTH118, PTH120

import contextlib
import io
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any

from stepdiff.probe.outputs.checkpoint_files import (
    begins_as_checkpoint,
    is_in_a_cache,
    is_named_as_checkpoint,
    is_named_as_checkpoint_folder,
)
from stepdiff.probe.outputs.scratch import Scratch
from stepdiff.probe.outputs.wrapping import changing, wrap

_WRITING_MODES = frozenset("wax+")
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR
_ON_EXISTING_PATHS = (
    *("stat", "lstat", "readlink", "chmod", "utime", "rmdir"),
    *("listxattr", "getxattr", "setxattr"),
)
_real_lstat, _real_listdir = os.lstat, os.listdir


def install(scratch: Scratch) -> None:
    guard = Guard(scratch)
    for module in ("builtins", "io"):
        wrap(module, "open", guard.open)
    in_os: dict[str, Any] = {
        **dict.fromkeys(_ON_EXISTING_PATHS, guard.follow),
        **dict.fromkeys(("rename", "replace"), guard.rename),
        **dict.fromkeys(("remove", "unlink"), guard.remove),
        **dict.fromkeys(("symlink", "link"), guard.link),
        "open": guard.os_open,
        "mkdir": guard.mkdir,
        "listdir": guard.listdir,
        "scandir": guard.scandir,
    }
    for name, around in in_os.items():
        wrap("os", name, around)
    wrap("shutil", "rmtree", guard.rmtree)
    wrap("tempfile", "mkdtemp", guard.mkdtemp)

    # These open their files in C++ or Rust.
    for module in ("torch", "torch.serialization"):
        wrap(module, "save", guard.torch_save)
        wrap(module, "load", changing(f=guard.to_read))
    wrap("torch.jit", "save", changing(f=guard.to_save))
    wrap("torch.jit", "load", changing(f=guard.to_read))
    wrap("safetensors", "serialize_file", changing(filename=guard.to_save))
    wrap("safetensors.torch", "load_file", changing(filename=guard.to_read))
    distributed = "torch.distributed.checkpoint.filesystem"
    wrap(distributed, "FileSystem.mkdir", changing(path=guard.to_save_in))


class Guard:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._shadows = str(scratch.folder / "files")
        self._private_folders = [f"{scratch.folder}/"]  # temporary folders are added
        self._made: set[str] = set()  # real paths that this process created

    # Where a path leads

    def to_read(self, file: Any) -> Any:
        path = _absolute(file)
        return self._shadow(path) if path and self._is_only_a_shadow(path) else file

    def to_save(self, file: Any) -> Any:
        return self._to_write(file, is_checkpoint=True)

    def to_save_in(self, folder: Any) -> Any:
        path = _absolute(folder)
        return folder if not path or _exists(path) else self.to_save(folder)

    def _to_write(self, file: Any, is_checkpoint: bool | None = None) -> Any:
        """With None, the file's name or content says whether it is a checkpoint."""
        path = _absolute(file)
        if not path or self._scratch.holds(path):
            return file
        if _exists(file):
            if self._is_the_users(path) and (is_checkpoint or _is_checkpoint(path)):
                self._scratch.refuse("overwrite", path)
            return file
        if is_checkpoint is None:
            is_checkpoint = is_named_as_checkpoint(path)
        if is_checkpoint and not self._is_private(path):
            self._scratch.note_redirected("checkpoints")
        elif not (_exists(self._shadow(path)) or self._is_only_a_shadow(os.path.dirname(path))):
            self._made.add(path)
            return file
        os.makedirs(os.path.dirname(self._shadow(path)), exist_ok=True)
        return self._shadow(path)

    def _shadow(self, path: str) -> str:
        return self._shadows + path

    def _is_only_a_shadow(self, path: str) -> bool:
        return not _exists(path) and _exists(self._shadow(path))

    def _is_private(self, path: str) -> bool:
        return path.startswith(tuple(self._private_folders)) or is_in_a_cache(path)

    def _is_the_users(self, path: str) -> bool:
        """Whether this is a file, a folder or a link that the run neither made nor may replace."""
        if path in self._made or self._is_private(path) or not _exists(path):
            return False
        mode = _real_lstat(path).st_mode
        is_stored = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode)
        return is_stored and not path.startswith(("/dev/std", "/dev/fd/", "/proc/"))

    def _spare(self, action: str, path: str) -> None:
        """End the run if `path` is, or holds, a checkpoint of the user's."""
        if any(self._is_the_users(file) and _is_checkpoint(file) for file in _files_at(path)):
            self._scratch.refuse(action, path)

    def _move_to_shadow(self, path: str) -> None:
        """Move a file that this process made, or a folder with all that it holds."""
        if _exists(self._shadow(path)) and os.path.isdir(path):
            for name in _real_listdir(path):
                self._move_to_shadow(os.path.join(path, name))
            os.rmdir(path)
        else:
            os.makedirs(os.path.dirname(self._shadow(path)), exist_ok=True)
            shutil.move(path, self._shadow(path))

    # The wrappers, each of which is given the function that it replaces

    def follow(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except FileNotFoundError:
            path = _absolute(args[0]) if args and not _is_at_a_descriptor(kwargs) else ""
            if not (path and _exists(self._shadow(path))):
                raise
        return original(self._shadow(path), *args[1:], **kwargs)

    def open(self, original: Any, /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if _WRITING_MODES.isdisjoint(mode) or kwargs.get("opener"):
            return self.follow(original, file, mode, *args, **kwargs)
        path = _absolute(file)
        is_a_real_log = path.endswith(".log") and self._is_the_users(path)
        if is_a_real_log and ("w" in mode or _exists(self._shadow(path))):
            self._scratch.note_redirected("logs")
            file = self._shadow(path)
            os.makedirs(os.path.dirname(file), exist_ok=True)
        return original(self._to_write(file), mode, *args, **kwargs)

    def os_open(self, original: Any, /, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & _WRITING_FLAGS and not _is_at_a_descriptor(kwargs):
            # tempfile comes this way, and deletes its files without passing any wrapper.
            path = self._to_write(path, is_checkpoint=False)
        return self.follow(original, path, flags, *args, **kwargs)

    def torch_save(self, original: Any, /, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(obj, self.to_save(f), *args, **kwargs)
        # Only now is it known that a file which the script has just opened is a checkpoint.
        path = _absolute(f.name) if isinstance(f, io.BufferedWriter) else ""
        if path in self._made and not self._is_private(path):
            f.flush()
            self._scratch.note_redirected("checkpoints")
            self._move_to_shadow(path)
        return result

    def mkdir(self, original: Any, /, path: Any, *args: Any, **kwargs: Any) -> None:
        if not (_is_at_a_descriptor(kwargs) or _exists(path)):
            path = self._to_write(path, is_named_as_checkpoint_folder(_absolute(path)))
        original(path, *args, **kwargs)

    def mkdtemp(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        folder = original(*args, **kwargs)
        self._private_folders.append(f"{_absolute(folder)}/")
        return folder

    def link(self, original: Any, /, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if not (_is_at_a_descriptor(kwargs) or _exists(dst)):
            is_symbolic = original.__name__ == "symlink"
            beside = os.path.dirname(_absolute(dst)) if is_symbolic else ""
            source = _absolute(os.path.join(beside, os.fsdecode(src)))
            is_ours = self._is_only_a_shadow(source)
            if (target := self._to_write(dst, is_ours or None)) is not dst:
                src, dst = self.to_read(source), target
        original(src, dst, *args, **kwargs)

    def rename(self, original: Any, /, src: Any, dst: Any, **kwargs: Any) -> None:
        source = _absolute(src)
        if _is_at_a_descriptor(kwargs) or not os.path.lexists(source):
            return original(src, dst, **kwargs)
        self._spare("move", source)
        if self._scratch.holds(_absolute(dst)):
            return original(self.to_read(src), dst)
        has_shadow = _exists(self._shadow(source))
        is_checkpoint = has_shadow or any(map(begins_as_checkpoint, _files_at(source)))
        target = self._to_write(dst, is_checkpoint or None)
        if target is dst and not has_shadow:
            return original(src, dst)
        if self._is_the_users(source) and not has_shadow and os.path.isfile(source):
            shutil.copyfile(source, target)  # a move would lose it with the scratch folder
            return
        if has_shadow and source in self._made and _exists(source):
            self._move_to_shadow(source)  # a folder, with some of its files in each place
        # The scratch folder may be on another file system.
        shutil.move(self._shadow(source) if has_shadow else source, target)

    def remove(self, original: Any, /, path: Any, **kwargs: Any) -> None:
        if not _is_at_a_descriptor(kwargs):
            self._spare("delete", _absolute(path))
        self.follow(original, path, **kwargs)

    def rmtree(self, original: Any, /, path: Any, *args: Any, **kwargs: Any) -> None:
        folder = "" if _is_at_a_descriptor(kwargs) else _absolute(path)
        if folder:
            self._spare("delete", folder)
        if folder and _exists(self._shadow(folder)):
            original(self._shadow(folder), *args, **kwargs)
            if not _exists(folder):
                return
        original(path, *args, **kwargs)

    def listdir(self, original: Any, /, path: Any = None) -> list[Any]:
        names = self.follow(original, path)
        shadow = self._shadow_beside(path)
        return list(dict.fromkeys([*names, *original(shadow)])) if shadow else names

    def scandir(self, original: Any, /, path: Any = None) -> Any:
        if not (shadow := self._shadow_beside(path)):
            return self.follow(original, path)
        return _Entries({entry.name: entry for one in (shadow, path) for entry in original(one)})

    def _shadow_beside(self, folder: Any) -> str:
        """The shadow of a folder that exists in both places."""
        path = "" if isinstance(folder, bytes) else _absolute(folder or ".")
        has_both = path and _exists(self._shadow(path)) and _exists(path)
        return self._shadow(path) if has_both else ""


class _Entries(contextlib.AbstractContextManager["_Entries"]):
    """What `os.scandir` returns: an iterator that can be closed."""

    def __init__(self, by_name: dict[str, os.DirEntry[str]]) -> None:
        self._entries = iter(by_name.values())

    def __iter__(self) -> Iterator[os.DirEntry[str]]:
        return self

    def __next__(self) -> os.DirEntry[str]:
        return next(self._entries)

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


def _absolute(file: Any) -> str:
    """Empty for what is no path, such as a descriptor or a buffer."""
    is_path = isinstance(file, str | bytes | os.PathLike) and os.fspath(file)
    return os.path.abspath(os.fsdecode(file)) if is_path else ""


def _exists(path: Any) -> bool:
    """At this very path, and not at its shadow."""
    try:
        _real_lstat(path)
    except (OSError, ValueError):
        return False
    return True


def _is_at_a_descriptor(kwargs: dict[str, Any]) -> bool:
    return any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items())


def _is_checkpoint(path: str) -> bool:
    return is_named_as_checkpoint(path) or begins_as_checkpoint(path)


def _files_at(path: str) -> Iterator[str]:
    """The files under a folder, or the file or link itself."""
    if os.path.islink(path) or not os.path.isdir(path):
        return iter([path])
    return (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
