"""Folders that appear whole or not at all, even with several runners at work."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import portalocker

_UNFINISHED = ".unfinished-"


def locked(file: Path, shared: bool = False, wait: bool = True) -> portalocker.Lock:
    flags = portalocker.LOCK_SH if shared else portalocker.LOCK_EX
    if wait:
        return portalocker.Lock(file, flags=flags)
    return portalocker.Lock(file, flags=flags | portalocker.LOCK_NB, fail_when_locked=True)


class Unfinished:
    """A hidden folder. Its maker holds a shared lock, so with none held it was abandoned."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        makers = parent.with_name(f".{parent.name}.lock")
        with suppress(portalocker.LockException), locked(makers, wait=False):
            for abandoned in parent.glob(f"{_UNFINISHED}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
        self._lock = locked(makers, shared=True)
        self._lock.acquire()
        self.path = Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=parent))
        self.path.chmod(parent.stat().st_mode)

    def finish_as(self, target: Path) -> None:
        """A folder that is already there is never replaced."""
        try:
            self.path.rename(target)
        except OSError:
            if not target.is_dir():
                raise
        finally:
            self.discard()

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._lock.release()


def build_once(target: Path, build: Callable[[Path], None]) -> Path:
    if not target.is_dir():
        unfinished = Unfinished(target.parent)
        try:
            build(unfinished.path)
            unfinished.finish_as(target)
        finally:
            unfinished.discard()
    return target
