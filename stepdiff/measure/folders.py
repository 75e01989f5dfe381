"""Provides locks, and folders that appear whole or not at all, even on a shared disk."""

import errno
import os
import shutil
import socket
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

import portalocker

from stepdiff.records.digest import digest

_UNFINISHED = ".unfinished-"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_LONGEST_USE_S = 30 * 24 * 3600  # far beyond any job, and any difference between clocks


def locked(file: Path, shared: bool = False, wait: bool = True) -> IO[str]:
    """Return an open file that holds the lock until it is closed.

    On a mount without locks, a file in this machine's temporary folder stands in. So a lock always
    holds among one machine's processes, but other machines may not see it.
    """
    flags = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    flags = flags if wait else flags | portalocker.LOCK_NB
    try:
        return _lock(file, flags)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
    stand_in = f"stepdiff-{digest(os.getuid(), str(file.resolve()))}.lock"
    return _lock(Path(tempfile.gettempdir(), stand_in), flags)


def _lock(file: Path, flags: portalocker.LockFlags) -> IO[str]:
    # NFS gives a shared lock only to a reader, and an exclusive one only to a writer.
    opened = file.open("a+")
    try:
        portalocker.lock(opened, flags)
    except portalocker.LockException as error:
        opened.close()
        code = getattr(error.args[0], "errno", None) or errno.ENOLCK
        raise OSError(code, f"cannot be locked ({os.strerror(code)})", str(file)) from error
    return opened


class Unfinished:
    """A hidden folder that is being filled.

    Its maker holds a shared lock, so the folder is abandoned if nobody holds one.
    """

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        makers = parent.with_name(f".{parent.name}.lock")
        with suppress(BlockingIOError, PermissionError), locked(makers, wait=False) as lock:
            _remove_abandoned(parent, _prefix_under(lock))
        self._lock = locked(makers, shared=True)
        self.path = Path(tempfile.mkdtemp(prefix=_prefix_under(self._lock), dir=parent))
        self.path.chmod(parent.stat().st_mode)

    def finish_as(self, target: Path) -> None:
        """Rename the folder to `target`. If that exists already, discard this one."""
        try:
            self.path.rename(target)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST) and not target.is_dir():
                raise
        finally:
            self.discard()

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._lock.close()


def _prefix_under(lock: IO[str]) -> str:
    """Return the start of the names of those folders whose makers are sure to see this lock."""
    return f"{_UNFINISHED}{digest(socket.gethostname(), os.fstat(lock.fileno()).st_ino)[:8]}-"


def _remove_abandoned(parent: Path, own_prefix: str) -> None:
    """Remove this machine's unfinished folders, and other machines' very old ones.

    Another machine's folder may be in use, as some mounts keep each machine's locks apart.
    """
    for folder in parent.glob(f"{_UNFINISHED}*"):
        with suppress(OSError):
            is_old = time.time() - folder.stat().st_mtime > _LONGEST_USE_S
            if folder.name.startswith(own_prefix) or is_old:
                shutil.rmtree(folder, ignore_errors=True)


def names_in(folder: Path) -> set[str]:
    """List a folder that other machines write to.

    NFS remembers for up to a minute that a name was not there, so `exists` may be out of date.
    Opening the folder makes it ask the server again.
    """
    return {path.name for path in folder.iterdir()}


def is_visible(path: Path) -> bool:
    """Return whether this machine has a path that another may only just have made."""
    for folder in () if path.exists() else reversed(path.parents):
        with suppress(OSError):
            names_in(folder)
    return path.exists()
