"""An interleaved process keeps its turn for as long as a loader could work ahead."""

import multiprocessing
import queue
import sys
import threading
import time
from unittest import mock

import pytest

from stepdiff.probe.plan import Plan

pytestmark = pytest.mark.filterwarnings("ignore:This process.*multi-threaded")
FORK = multiprocessing.get_context("fork")


class Gated:
    """Each item waits for a permit, like a read from a slow disk."""

    def __init__(self):
        self.permits = FORK.Semaphore(0)

    def __len__(self):
        return 10

    def __getitem__(self, index):
        return self.permits.acquire()


def torch_loader():
    from torch.utils.data import DataLoader

    data = Gated()
    batches = iter(DataLoader(data, None, num_workers=1, prefetch_factor=1))
    yield
    data.permits.release()
    yield batches


def prefetch(is_ready, results):
    while not is_ready.value:
        time.sleep(0.01)
    results.put("a batch")  # the queue is full


def own_loader(start, results):
    is_ready = FORK.RawValue("b", 0)
    results.put("a batch")
    start(target=prefetch, args=(is_ready, results), daemon=True).start()
    yield
    is_ready.value = 1
    yield


LOADERS = {
    "DataLoader": torch_loader,
    "thread": lambda: own_loader(threading.Thread, queue.Queue(1)),
    "process": lambda: own_loader(FORK.Process, FORK.Queue(1)),
}


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return time.monotonic() < deadline


def keeps_then_gives_up_its_turn(loader):
    from stepdiff.probe.timing.turns import Turns

    turns = Turns(Plan("", "none", "fake", 1, 5, interleaves=True))

    def gives_up_its_turn():
        with mock.patch.object(turns, "_wait") as wait:
            turns.step_ended()
        return wait.called

    assert gives_up_its_turn()
    next(stages := loader())
    time.sleep(0.1)  # in which a DataLoader's worker goes to sleep
    assert eventually(lambda: not gives_up_its_turn())
    next(stages)
    assert eventually(gives_up_its_turn)


@pytest.mark.skipif(sys.platform != "linux", reason="other processes are seen in /proc")
@pytest.mark.parametrize("loader", LOADERS)
def test_a_turn_ends_only_once_the_loader_has_nothing_to_do(loader):
    pytest.importorskip("torch")
    # In a process of its own, which has no other threads or children, and whose clocks may change.
    process = FORK.Process(target=keeps_then_gives_up_its_turn, args=(LOADERS[loader],))
    process.start()
    process.join()
    assert process.exitcode == 0
