import threading

import torch.distributed as dist

from stepdiff.probe.step_observer import _wait_for_every_rank


def test_no_rank_leaves_before_the_last_has_finished(monkeypatch):
    """With no process group: a collective here would itself be one that a leaving rank breaks."""
    store = dist.HashStore()
    monkeypatch.setattr(dist.distributed_c10d, "_get_default_store", lambda: store)
    monkeypatch.setattr(dist, "get_world_size", lambda: 3)
    early = [threading.Thread(target=_wait_for_every_rank, daemon=True) for _ in range(2)]
    for rank in early:
        rank.start()
        rank.join(0.05)
    assert all(rank.is_alive() for rank in early)
    _wait_for_every_rank()
    for rank in early:
        rank.join()
