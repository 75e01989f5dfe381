import threading
from datetime import timedelta

import pytest
import torch.distributed as dist

from stepdiff.probe.timing.store_barrier import wait_for_every_rank


@pytest.fixture(autouse=True)
def three_ranks(monkeypatch):
    """With no process group: a collective here would itself be one that a leaving rank breaks."""
    store = dist.HashStore()
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)
    monkeypatch.setattr(dist, "get_world_size", lambda: 3)


def test_no_rank_leaves_before_the_last_has_finished():
    early = [
        threading.Thread(target=wait_for_every_rank, args=["finished"], daemon=True)
        for _ in range(2)
    ]
    for rank in early:
        rank.start()
        rank.join(0.05)
    assert all(rank.is_alive() for rank in early)
    wait_for_every_rank("finished")
    for rank in early:
        rank.join()


def test_a_rank_that_never_comes_holds_the_others_only_for_their_patience():
    rank = threading.Thread(
        target=wait_for_every_rank, args=["profiling", timedelta(seconds=0.1)], daemon=True
    )
    rank.start()
    rank.join(60)
    assert not rank.is_alive()
