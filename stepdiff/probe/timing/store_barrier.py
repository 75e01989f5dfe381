"""Lets real ranks wait for each other in their store, and so without a collective."""

import contextlib
from datetime import timedelta

import torch
import torch.distributed as dist


def wait_for_every_rank(occasion: str, patience: timedelta | None = None) -> None:
    """Wait until every rank's device has finished, by default for as long as the store waits."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    store = dist.distributed_c10d._get_default_store()
    with contextlib.suppress(dist.DistError):  # a timeout; or rank 0 held the store, and has left
        if store.add(f"stepdiff/{occasion}", 1) == dist.get_world_size():
            store.set(f"stepdiff/all {occasion}", "yes")
        store.wait([f"stepdiff/all {occasion}"], *([patience] if patience else []))
