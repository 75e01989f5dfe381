"""Puts every real rank on the first GPU."""

import os
from typing import Any

import torch.distributed as dist

from stepdiff.probe.plan import Plan


def install(plan: Plan) -> None:
    os.environ["LOCAL_RANK"] = "0"
    if plan.backend == "gloo":
        _use_gloo()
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
