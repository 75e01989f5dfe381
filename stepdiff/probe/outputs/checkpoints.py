"""Sends every path that a script gives to Python's file functions through `Shadows`.

A script finds the checkpoints that it saved, because a path that does not exist is tried again at
its shadow. An audit hook would be called by every `id()` in a timed step, and could not redirect.
"""

# pathlib is slower, and calls the very functions that are wrapped.
# ruff: noqa: PTH103, PTH107, PTH112, PTH118, PTH120

import contextlib
import errno
import io
import os
import shutil
from collections.abc import Iterator
from typing import Any

from stepdiff.probe.hooks.wrapping import changing, wrap
from stepdiff.probe.outputs.checkpoint_files import (
    begins_as_checkpoint,
    is_named_as_checkpoint_folder,
)
from stepdiff.probe.outputs.scratch import Scratch
from stepdiff.probe.outputs.shadows import Shadows, absolute, exists, files_at

_WRITING_MODES = frozenset("wax+")
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR
_ON_EXISTING_PATHS = (
    *("stat", "lstat", "readlink", "chmod", "utime", "rmdir"),
    *("listxattr", "getxattr", "setxattr"),
)


def install(scratch: Scratch) -> None:
    shadows = Shadows(scratch)
    guard = _Wrappers(shadows, scratch)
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
        wrap(module, "load", changing(f=shadows.to_read))
    wrap("torch.jit", "save", changing(f=shadows.to_save))
    wrap("torch.jit", "load", changing(f=shadows.to_read))
    wrap("safetensors", "serialize_file", changing(filename=shadows.to_save))
    wrap("safetensors.torch", "load_file", changing(filename=shadows.to_read))
    distributed = "torch.distributed.checkpoint.filesystem"
    wrap(distributed, "FileSystem.mkdir", changing(path=shadows.to_save_in))


class _Wrappers:
    """Each method is given the function that it replaces, and then that function's arguments."""

    def __init__(self, shadows: Shadows, scratch: Scratch) -> None:
        self._shadows, self._scratch = shadows, scratch

    def follow(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except FileNotFoundError:
            path = absolute(args[0]) if args and not _is_at_a_descriptor(kwargs) else ""
            if not (path and exists(self._shadows.of(path))):
                raise
        return original(self._shadows.of(path), *args[1:], **kwargs)

    def open(self, original: Any, /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        if _WRITING_MODES.isdisjoint(mode) or kwargs.get("opener"):
            return self.follow(original, file, mode, *args, **kwargs)
        path = absolute(file)
        is_a_real_log = path.endswith(".log") and self._shadows.is_the_users(path)
        if is_a_real_log and ("w" in mode or exists(self._shadows.of(path))):
            self._scratch.note_redirected("logs")
            file = self._shadows.of(path)
            os.makedirs(os.path.dirname(file), exist_ok=True)
        return original(self._shadows.to_write(file), mode, *args, **kwargs)

    def os_open(self, original: Any, /, path: Any, flags: int, *args: Any, **kwargs: Any) -> Any:
        if flags & _WRITING_FLAGS and not _is_at_a_descriptor(kwargs):
            # tempfile comes this way, and deletes its files without passing any wrapper.
            path = self._shadows.to_write(path, is_checkpoint=False)
        return self.follow(original, path, flags, *args, **kwargs)

    def torch_save(self, original: Any, /, obj: Any, f: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(obj, self._shadows.to_save(f), *args, **kwargs)
        # Only now is it known that a file which the script has just opened is a checkpoint.
        path = absolute(getattr(f, "name", None)) if isinstance(f, io.IOBase) else ""
        if path in self._shadows.made and not self._shadows.is_private(path):
            f.flush()
            self._scratch.note_redirected("checkpoints")
            self._shadows.move_to_shadow(path)
        return result

    def mkdir(self, original: Any, /, path: Any, *args: Any, **kwargs: Any) -> None:
        if not (_is_at_a_descriptor(kwargs) or exists(path)):
            path = self._shadows.to_write(path, is_named_as_checkpoint_folder(absolute(path)))
        original(path, *args, **kwargs)

    def mkdtemp(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        folder = original(*args, **kwargs)
        self._shadows.private_folders.append(f"{absolute(folder)}/")
        return folder

    def link(self, original: Any, /, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        if not (_is_at_a_descriptor(kwargs) or exists(dst)):
            is_symbolic = original.__name__ == "symlink"
            beside = os.path.dirname(absolute(dst)) if is_symbolic else ""
            source = absolute(os.path.join(beside, os.fsdecode(src)))
            is_ours = self._shadows.is_only_a_shadow(source)
            if (target := self._shadows.to_write(dst, is_ours or None)) is not dst:
                src, dst = self._shadows.to_read(source), target
        original(src, dst, *args, **kwargs)

    def rename(self, original: Any, /, src: Any, dst: Any, **kwargs: Any) -> None:
        source = absolute(src)
        if _is_at_a_descriptor(kwargs) or not os.path.lexists(source):
            return original(src, dst, **kwargs)
        self._shadows.spare("move", source)
        shadow = self._shadows.of(source)
        is_checkpoint = exists(shadow) or any(map(begins_as_checkpoint, files_at(source)))
        target = self._shadows.to_write(dst, is_checkpoint or None)
        is_the_users = self._shadows.is_the_users(source)
        if exists(shadow) and exists(source) and not is_the_users:
            self._shadows.move_to_shadow(source)  # a folder, with some of its files in each place
        if exists(shadow):
            _move(original, shadow, target)
        elif is_the_users and self._scratch.holds(absolute(target)):
            # Moved there, it would be deleted with the scratch folder.
            (shutil.copytree if os.path.isdir(source) else shutil.copyfile)(source, target)
        elif target is dst:
            original(src, dst)
        else:
            _move(original, source, target)
        self._shadows.made.discard(source)

    def remove(self, original: Any, /, path: Any, **kwargs: Any) -> None:
        if not _is_at_a_descriptor(kwargs):
            self._shadows.spare("delete", absolute(path))
        self.follow(original, path, **kwargs)

    def rmtree(self, original: Any, /, path: Any, *args: Any, **kwargs: Any) -> None:
        folder = "" if _is_at_a_descriptor(kwargs) else absolute(path)
        if folder:
            self._shadows.spare("delete", folder)
        if folder and exists(self._shadows.of(folder)):
            original(self._shadows.of(folder), *args, **kwargs)
            if not exists(folder):
                return
        original(path, *args, **kwargs)

    def listdir(self, original: Any, /, path: Any = None) -> list[Any]:
        names = self.follow(original, path)
        shadow = self._shadows.beside(path)
        return list(dict.fromkeys([*names, *original(shadow)])) if shadow else names

    def scandir(self, original: Any, /, path: Any = None) -> Any:
        if not (shadow := self._shadows.beside(path)):
            return self.follow(original, path)
        return _Entries({entry.name: entry for one in (shadow, path) for entry in original(one)})


class _Entries(contextlib.AbstractContextManager["_Entries"]):
    """Stands for the result of `os.scandir`, which is an iterator that can be closed."""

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


def _move(rename: Any, source: str, target: Any) -> None:
    try:
        rename(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # the scratch folder may be on another file system
            raise
        if os.path.isdir(source):
            shutil.copytree(source, target, symlinks=True)
            shutil.rmtree(source)
        else:
            shutil.copyfile(source, target)
            os.remove(source)


def _is_at_a_descriptor(kwargs: dict[str, Any]) -> bool:
    return any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items())
