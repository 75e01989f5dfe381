"""Folders that appear whole or not at all, even with several runners at work."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

_UNFINISHED = ".unfinished-"


class Unfinished:
    """A hidden folder, locked while its maker lives, so that a dead maker's can be cleared."""

    def __init__(self, parent: Path) -> None:
        parent.mkdir(parents=True, exist_ok=True)
        with locked(parent):
            for abandoned in parent.glob(f"{_UNFINISHED}*"):
                _remove_unless_locked(abandoned)
            self.path = Path(tempfile.mkdtemp(prefix=_UNFINISHED, dir=parent))
            self._lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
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
        if self._lock >= 0:
            shutil.rmtree(self.path, ignore_errors=True)
            os.close(self._lock)
            self._lock = -1


def build_once(target: Path, build: Callable[[Path], None]) -> Path:
    if not target.is_dir():
        unfinished = Unfinished(target.parent)
        try:
            build(unfinished.path)
            unfinished.finish_as(target)
        finally:
            unfinished.discard()
    return target


@contextmanager
def locked(folder: Path, shared: bool = False) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _remove_unless_locked(folder: Path) -> None:
    try:
        descriptor = os.open(folder, os.O_RDONLY)
    except FileNotFoundError:  # its maker has just finished
        return
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        shutil.rmtree(folder, ignore_errors=True)
    except BlockingIOError:
        pass
    finally:
        os.close(descriptor)
