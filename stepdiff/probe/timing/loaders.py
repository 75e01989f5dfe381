"""Tells whether a data loader of this process still has work to do in the background."""

import contextlib
import functools
import sys
import threading
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any
from weakref import WeakSet

from torch.utils.data.dataloader import _BaseDataLoaderIter

# The standard library's functions in which a thread waits for work, or for room for its result.
_IDLE_IN = {
    ("threading", "wait"),
    ("threading", "_wait_for_tstate_lock"),
    ("threading", "join"),
    ("concurrent.futures.thread", "_worker"),
    ("multiprocessing.connection", "_recv"),
    ("multiprocessing.queues", "put"),
    ("selectors", "select"),
}
_LIBRARIES = {"torch", *sys.stdlib_module_names}  # their own threads prepare no data
_BUSY_IN_KERNEL = ("nanosleep", "sk_wait_data")  # a sleep, or a read from the network


class Loaders:
    """Asks torch's DataLoader if it is busy, and looks at other loaders' threads and processes."""

    def __init__(self) -> None:
        self._iterators: WeakSet[Any] = WeakSet()
        construct = _BaseDataLoaderIter.__init__

        @functools.wraps(construct)
        def noting(iterator: Any, *args: Any, **kwargs: Any) -> None:
            construct(iterator, *args, **kwargs)
            self._iterators.add(iterator)

        _BaseDataLoaderIter.__init__ = noting

    @property
    def are_busy(self) -> bool:
        own = threading.get_ident()
        return (
            any(map(_awaits_batches, list(self._iterators)))
            or any(_is_working(top) for one, top in sys._current_frames().items() if one != own)
            or any(map(_is_running, _descendants(Path("/proc/self"))))
        )


def _awaits_batches(iterator: Any) -> bool:
    ordered = getattr(iterator, "_tasks_outstanding", 0)
    if not ordered or getattr(iterator, "_shutdown", False):
        return False
    try:
        return iterator._data_queue.qsize() < ordered
    except NotImplementedError:  # on macOS
        return True


def _is_working(top: FrameType) -> bool:
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(top)]
    if (modules[0], top.f_code.co_name) in _IDLE_IN:
        return False
    return any(module.partition(".")[0] not in _LIBRARIES for module in modules)


def _descendants(process: Path) -> Iterator[Path]:
    """Yield the processes under this one, or none on a system without /proc."""
    with contextlib.suppress(OSError):  # a thread or a process may end at any time
        for children in process.glob("task/*/children"):
            for child in children.read_text().split():
                yield Path("/proc", child)
                yield from _descendants(Path("/proc", child))


def _is_running(process: Path) -> bool:
    try:
        state = (process / "stat").read_text().rpartition(")")[2].split()[0]
        return state in "RD" or any(map((process / "wchan").read_text().count, _BUSY_IN_KERNEL))
    except OSError:
        return False
