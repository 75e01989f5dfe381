"""Lists the files, modules and environment variables that a training process uses.

Each is written once, at its first use, so a run that is killed has told what it used until then,
and a data loader's workers need no ending of their own. measure/reuse/inputs.py reads the list.

Python's file functions are wrapped. An audit hook would see a little more, but each `id()` would
call it, and some versions of Megatron make ten thousand of those in a step.
"""

# pathlib would cost several times as much for each of the thousands of paths.
# ruff: noqa: PTH100, PTH117, PTH118, PTH120, PTH123

import contextlib
import functools
import importlib.util
import json
import multiprocessing.spawn
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from stepdiff.probe.hooks.wrapping import wrap

LISTING = "used.rank{rank}.jsonl"
# The kinds of line. A file is REWRITTEN if the process that writes it has read it before.
READ, WRITTEN, REWRITTEN, LOADED = "read", "written", "rewritten", "loaded"
LISTED, SOUGHT, VARIABLE = "listed", "sought", "variable"

_REPLACES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
# The last two were bound to the built-in function before it was wrapped.
_OPENS = ("builtins open", "io open", "bz2 _builtin_open", "tarfile bltn_open")
_PROBE = os.path.dirname(__file__)
_stat = os.stat  # before the guard of checkpoints wraps it
_IMPORT_MACHINERY = ("importlib", "pkg_resources", "pkgutil")


def stamp_of(path: str) -> str:
    """Return a value that changes whenever the file does, or an empty one if it is missing."""
    try:
        status = _stat(path)
    except (OSError, ValueError):
        return ""
    # Not the time of the last change of status, which a new hard link to the file moves too.
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


class _Listing:
    def __init__(self, folder: str) -> None:
        name = LISTING.format(rank=os.environ.get("RANK", 0))
        self._file = open(os.path.join(folder, name), "ab", buffering=0)  # noqa: SIM115
        self._seen: set[tuple[str, str]] = set()

    def add(self, kind: str, *names: str) -> None:
        if new := [name for name in names if (kind, name) not in self._seen]:
            self._seen.update((kind, name) for name in new)
            line = json.dumps([kind, {n: stamp_of(n) if kind == READ else "" for n in new}])
            self._file.write(f"{line}\n".encode())

    def used(self, path: Any, reads: bool, writes: bool) -> None:
        if isinstance(path, int):
            return
        name = _absolute(path)
        if reads and (WRITTEN, name) not in self._seen:
            self.add(READ, name)
        if writes:
            self.add(REWRITTEN if (READ, name) in self._seen else WRITTEN, name)

    # Each of these takes the arguments of the function that it watches.

    def open(self, file: Any, mode: str = "r", *_: object, **options: object) -> None:
        if not options.get("opener"):  # which may take `file` for something else, as tempfile does
            self.used(file, reads="r" in mode, writes="r" not in mode or "+" in mode)

    def os_open(self, path: Any, flags: int, *_: object, **options: object) -> None:
        if options.get("dir_fd") is None:
            self.used(path, not flags & _REPLACES, bool(flags & (_REPLACES | os.O_RDWR)))

    def open_code(self, path: str) -> None:
        with contextlib.suppress(ValueError):  # Python reads a .pyc in place of its source
            path = importlib.util.source_from_cache(path)
        self.add(READ, _absolute(path))

    def create_extension(self, _loader: object, spec: Any) -> None:
        self.add(READ, _absolute(spec.origin))

    def numpy_open(self, _source: object, path: Any, mode: str = "r", **_: object) -> None:
        self.open(path, mode)

    def rename(self, src: object, dst: Any, **_: object) -> None:
        self.used(dst, reads=False, writes=True)

    def listdir(self, path: Any = None) -> None:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
        caller = next((file for file in files if not file.startswith(_PROBE)), "")
        if not isinstance(path, int) and not any(part in caller for part in _IMPORT_MACHINERY):
            self.add(LISTED, _absolute(path or "."))

    def find_spec(self, name: str, path: Sequence[str] | None = None, _: object = None) -> None:
        """Note each place where the module could lie, as a new file there would be imported."""
        last = name.rpartition(".")[2]
        folders = [folder for folder in path or sys.path if isinstance(folder, str)]
        with contextlib.suppress(OSError):
            self.add(SOUGHT, *(_absolute(os.path.join(folder, last)) for folder in folders))


def _absolute(path: Any) -> str:
    name = os.fsdecode(path)
    # abspath would shorten `link/..` to another place than the one that the kernel opens.
    return os.path.realpath(name) if ".." in name else os.path.abspath(name)


_listing: _Listing | None = None


def install(folder: str) -> None:
    global _listing
    _listing = listing = _Listing(folder)
    listing.add(READ, *_module_files())
    for name in {name.partition(".")[0] for name in list(sys.modules)}:
        listing.find_spec(name)
    sys.meta_path.insert(0, listing)
    _watch_variables(listing)
    _follow_into_spawned_workers(folder)
    watchers: dict[str, Callable[..., None]] = {
        **dict.fromkeys(_OPENS, listing.open),
        **dict.fromkeys(("io open_code", "_io open_code"), listing.open_code),
        **dict.fromkeys(("os rename", "os replace"), listing.rename),
        **dict.fromkeys(("os listdir", "os scandir"), listing.listdir),
        "os open": listing.os_open,
        "importlib.machinery ExtensionFileLoader.create_module": listing.create_extension,
        "numpy.lib._datasource DataSource.open": listing.numpy_open,
    }
    for place, watcher in watchers.items():
        module, name = place.split()
        wrap(module, name, functools.partial(_watched, watcher))
    wrap("tempfile", "mkdtemp", _temporary_folder)


def _watched(watcher: Callable[..., None], original: Any, /, *args: Any, **kwargs: Any) -> Any:
    with contextlib.suppress(OSError, TypeError, ValueError):  # the call itself will say
        watcher(*args, **kwargs)
    return original(*args, **kwargs)


def _temporary_folder(mkdtemp: Any, /, *args: Any, **kwargs: Any) -> Any:
    folder = mkdtemp(*args, **kwargs)
    if _listing:
        _listing.used(folder, reads=False, writes=True)
    return folder


def note_loaded() -> None:
    """Add what no wrapper sees: the libraries and data that native code has mapped."""
    if not _listing:
        return
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        names = {os.fsdecode(line.rstrip(b"\n").split(maxsplit=5)[-1]) for line in maps}
        _listing.add(LOADED, *(name for name in names if name[0] == "/" and stamp_of(name)))


def _module_files() -> list[str]:
    modules = [one for one in list(sys.modules.values()) if issubclass(type(one), type(sys))]
    # Through __dict__, because asking a lazy module for an attribute would import it.
    files = (object.__getattribute__(module, "__dict__").get("__file__") for module in modules)
    return [file for file in files if isinstance(file, str) and os.path.isabs(file)]


def _watch_variables(listing: _Listing) -> None:
    """Note each variable that is read, by replacing the functions that os.environ passes names to.

    The replacements are tables, so they add no Python call to a step or to its profile.
    """
    environ: Any = os.environ
    encode, decode = environ.encodekey, environ.decodekey

    class Decoded(dict[bytes, str]):
        def __missing__(self, key: bytes) -> str:
            return self.setdefault(key, decode(key))

    class Encoded(dict[str, bytes]):
        def __missing__(self, name: str) -> bytes:
            key = encode(name)
            # A copy of the whole environment asks with the very strings that it was given.
            if decoded.get(key) is not name:
                listing.add(VARIABLE, name)
                self[name] = key
            return key

    decoded = Decoded()
    environ.encodekey, environ.decodekey = Encoded().__getitem__, decoded.__getitem__


def _follow_into_spawned_workers(folder: str) -> None:
    """Watch spawned workers too, which install the wrappers as they unpickle their set-up.

    A forked worker inherits them.
    """
    prepare = multiprocessing.spawn.get_preparation_data

    class Installer:
        def __reduce__(self) -> tuple[Any, ...]:
            return install, (folder,)

    def get_preparation_data(name: str) -> dict[str, Any]:
        return prepare(name) | {__name__: Installer()}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
