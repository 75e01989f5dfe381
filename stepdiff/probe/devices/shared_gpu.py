"""Puts every real rank on the first GPU."""

import os
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeWork

from stepdiff.probe.hooks.operators import Kernel, Operator, operators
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
    gather, reduce_scatter = operators()["_allgather_base_"], operators()["_reduce_scatter_base_"]
    for single, coalesced in (
        (gather, operators()["allgather_into_tensor_coalesced_"]),
        (reduce_scatter, operators()["reduce_scatter_tensor_coalesced_"]),
    ):
        single.replace(_on_host(single))
        coalesced.replace(_one_by_one(coalesced, single))
    operators()["allreduce_coalesced_"].replace(_all_reduce_each)


def _on_host(operator: Operator) -> Kernel:
    on_gloo, on_cpu = operator.kernel, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

    def staged(keys: Any, output: Any, source: Any, *rest: Any) -> Any:
        result = torch.empty(output.numel(), dtype=output.dtype, device="cpu")
        _, work = on_gloo(on_cpu, result, source.data.to("cpu", copy=True).reshape(-1), *rest)
        work.wait()
        # Through `.data`: like NCCL, this must leave autograd's version counter alone.
        output.data.copy_(result.view(output.shape))
        return operator.result((output,), FakeWork())

    return staged


def _one_by_one(coalesced: Operator, single: Operator) -> Kernel:
    staged = single.kernel
    shared = 1 if coalesced.reduction_at is None else 2  # the group, and perhaps the reduction

    def each(keys: Any, outputs: Any, sources: Any, *rest: Any) -> Any:
        for output, source in zip(outputs, sources, strict=True):
            staged(keys, output, source, *rest[:shared])
        return FakeWork().boxed()

    return each


def _all_reduce_each(keys: Any, tensors: Any, group: Any, reduction: Any, *_: Any) -> Any:
    for tensor in tensors:
        _, work = torch.ops.c10d.allreduce_([tensor], group, reduction, None)
        work.wait()
    return FakeWork().boxed()
