"""Lists the files, modules and environment variables that a training process uses.

Each is written once, at its first use, so a run that is killed has told what it used until then,
and a data loader's workers need no ending of their own. measure/inputs.py reads the list.
"""

# pathlib would cost several times as much for each of the thousands of paths.
# ruff: noqa: PTH100, PTH116, PTH117, PTH118, PTH123

import contextlib
import importlib.util
import json
import multiprocessing.spawn
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

LISTING = "used.rank{rank}.jsonl"
# The kinds of line. A file is REWRITTEN if the process that writes it has read it before.
READ, WRITTEN, REWRITTEN, LOADED = "read", "written", "rewritten", "loaded"
LISTED, SOUGHT, VARIABLE = "listed", "sought", "variable"

_REPLACES = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_IMPORT_MACHINERY = ("importlib", "pkg_resources", "pkgutil")


def stamp_of(path: str) -> str:
    """A value that changes whenever the file does. It is empty if there is no such file."""
    try:
        status = os.stat(path)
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

    def opened(self, path: Any, _mode: object, flags: int) -> None:
        if isinstance(path, int):
            return
        name = _absolute(path)
        if name.endswith(".pyc"):  # Python reads this in place of the source
            with contextlib.suppress(ValueError):
                name = importlib.util.source_from_cache(name)
        if not flags & _REPLACES and (WRITTEN, name) not in self._seen:
            self.add(READ, name)
        if flags & (_REPLACES | os.O_RDWR):
            self.wrote(path)

    def wrote(self, path: Any, *_: object) -> None:
        name = _absolute(path)
        self.add(REWRITTEN if (READ, name) in self._seen else WRITTEN, name)

    def renamed(self, _source: object, target: Any, *_: object) -> None:
        self.wrote(target)

    def listed(self, path: Any) -> None:
        caller = sys._getframe(2).f_code.co_filename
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
    handlers: dict[str, Callable[..., None]] = {
        "open": listing.opened,
        "os.rename": listing.renamed,
        "tempfile.mkdtemp": listing.wrote,
        "os.listdir": listing.listed,
        "os.scandir": listing.listed,
    }

    def audit(event: str, args: tuple[Any, ...]) -> None:
        if event in handlers:  # all that the frequent events cost, such as that of id()
            with contextlib.suppress(OSError, TypeError, ValueError):  # the call itself will say
                handlers[event](*args)

    for name in {name.partition(".")[0] for name in list(sys.modules)}:
        listing.find_spec(name)
    sys.meta_path.insert(0, listing)
    _watch_variables(listing)
    _follow_into_spawned_workers(folder)
    sys.addaudithook(audit)


def note_loaded() -> None:
    """Add what the hook cannot see: the modules imported before it, and the libraries and data
    that native code has mapped into memory."""
    if not _listing:
        return
    # Through __dict__, because asking a lazy module for an attribute would import it.
    spaces = (object.__getattribute__(m, "__dict__") for m in _modules())
    files = [file for space in spaces if isinstance(file := space.get("__file__"), str)]
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        files += {line.rstrip("\n").split(maxsplit=5)[-1] for line in maps}
    _listing.add(LOADED, *(file for file in files if os.path.isabs(file)))


def _modules() -> list[Any]:
    return [module for module in list(sys.modules.values()) if issubclass(type(module), type(sys))]


def _watch_variables(listing: _Listing) -> None:
    """os.environ passes each name through these two functions. As tables, they add no Python call
    to a step, or to its profile."""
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
    """A forked worker inherits the hook. A spawned one installs it as it unpickles its set-up."""
    prepare = multiprocessing.spawn.get_preparation_data

    class Installer:
        def __reduce__(self) -> tuple[Any, ...]:
            return install, (folder,)

    def get_preparation_data(name: str) -> dict[str, Any]:
        return prepare(name) | {__name__: Installer()}

    multiprocessing.spawn.get_preparation_data = get_preparation_data
