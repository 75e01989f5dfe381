"""Puts every real rank on the first GPU."""

import os
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeWork

from stepdiff.probe.plan import Plan


def install(plan: Plan) -> None:
    os.environ["LOCAL_RANK"] = "0"
    if plan.backend == "gloo":
        _use_gloo()
        _shard_through_host_memory()
        plan.stand_ins.append("gloo carries the collectives in place of NCCL")
        return
    # NCCL refuses two ranks on one device unless it takes them for different hosts.
    os.environ["NCCL_HOSTID"] = f"rank{os.environ['RANK']}"
    os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    plan.stand_ins.append("NCCL takes each rank for a host of its own, over the loopback interface")


def _use_gloo() -> None:
    init_process_group, new_group = dist.init_process_group, dist.new_group

    def init_with_gloo(backend: object = None, *args: Any, **options: Any) -> None:
        init_process_group("gloo", *args, **options | {"device_id": None, "pg_options": None})

    def group_with_gloo(*args: Any, **options: Any) -> Any:
        return new_group(*args, **options | {"backend": "gloo", "pg_options": None})

    dist.init_process_group, dist.new_group = init_with_gloo, group_with_gloo


def _shard_through_host_memory() -> None:
    """gloo's coalesced collectives take no CUDA tensors, and its gathers and scatters take
    device memory that NCCL's do not. These finish before they return, so streams stay in order.
    """
    group: Any = dist.ProcessGroup
    group._allgather_base = gather = _on_host(group._allgather_base)
    group._reduce_scatter_base = reduce_scatter = _on_host(group._reduce_scatter_base)
    group.allgather_into_tensor_coalesced = _one_by_one(gather)
    group.reduce_scatter_tensor_coalesced = _one_by_one(reduce_scatter)
    group.allreduce_coalesced = _all_reduce_each


def _on_host(collective: Callable[..., Any]) -> Callable[..., Any]:
    def staged(group: Any, output: Any, source: Any, *options: Any) -> Any:
        result = torch.empty(output.numel(), dtype=output.dtype, device="cpu")
        collective(group, result, source.data.to("cpu", copy=True).reshape(-1), *options).wait()
        # Through `.data`: like NCCL, this must leave autograd's version counter alone.
        output.data.copy_(result.view(output.shape))
        return FakeWork()

    return staged


def _one_by_one(collective: Callable[..., Any]) -> Callable[..., Any]:
    def each(group: Any, outputs: Any, sources: Any, *options: Any) -> Any:
        for output, source in zip(outputs, sources, strict=True):
            collective(group, output, source, *options)
        return FakeWork()

    return each


def _all_reduce_each(group: Any, tensors: Any, options: Any) -> Any:
    for tensor in tensors:
        dist.all_reduce(tensor, options.reduceOp, group)
    return FakeWork()
