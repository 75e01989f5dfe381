"""Tries the fake collectives as a run starts, so that a torch that bypasses them fails clearly."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist

from stepdiff.probe.fake_peers.filling import Pending

RANKS = 2
# A function of torch.distributed, and its output when both ranks pass [1, 2].
EXPECTED = {
    "all_reduce": [2, 4],
    "all_gather_into_tensor": [1, 2, 1, 2],
    "all_gather_single": [1, 2, 1, 2],
    "reduce_scatter_tensor": [2],
    "reduce_scatter_single": [2],
    "all_to_all_single": [1, 1],
}


def check_collectives() -> None:
    """Raise RuntimeError unless each gives the right values and a work that joins its stream."""
    excepthook = sys.excepthook  # which init_process_group wraps
    dist.init_process_group("fake", store=dist.HashStore(), rank=0, world_size=RANKS)
    try:
        # The script may yet choose devices or allocator options, so CUDA must not start here.
        with mock.patch.object(torch.cuda, "current_stream"), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some of these names are deprecated
            for name in filter(partial(hasattr, dist), EXPECTED):
                _check(name, name, _call)
                if name != "all_to_all_single":  # which torch does not coalesce
                    _check(f"coalesced {name}", name, _call_coalesced)
    finally:
        dist.destroy_process_group()
        sys.excepthook = excepthook


def _check(label: str, name: str, call: Callable[..., Any]) -> None:
    own, expected = torch.tensor([1.0, 2.0], device="cpu"), EXPECTED[name]
    tensors = [own] if name == "all_reduce" else [own.new_zeros(len(expected)), own]
    version = tensors[0]._version
    try:
        work = call(getattr(dist, name), tensors)
    except Exception as error:
        raise _unsupported(f"{label} raised {type(error).__name__}: {error}") from error
    if tensors[0].tolist() != expected:
        raise _unsupported(f"{label} gave {tensors[0].tolist()} instead of {expected}")
    if tensors[0]._version != version:
        raise _unsupported(f"{label} changed its output's version counter")
    if not isinstance(work, Pending):
        raise _unsupported(f"waiting for {label} would not join its stream")


def _call(collective: Callable[..., Any], tensors: list[torch.Tensor]) -> Any:
    return collective(*tensors, async_op=True)


def _call_coalesced(collective: Callable[..., Any], tensors: list[torch.Tensor]) -> Any:
    with dist._coalescing_manager(async_ops=True) as manager:
        collective(*tensors)
    return manager.works[-1]


def _unsupported(fault: str) -> RuntimeError:
    return RuntimeError(
        f"stepdiff's fake peers do not work with torch {torch.__version__}: {fault}. "
        "Use another version of torch, or a world with real ranks."
    )
