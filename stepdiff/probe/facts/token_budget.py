"""Counts what Megatron does when a step overflows the experts' token budget.

It then runs forward and backward again, and resets a full-iteration CUDA graph. Its own log says
so only at the level INFO, and only on one rank.
"""

import functools
from typing import Any

import torch

from stepdiff.probe.hooks.imports import after_import
from stepdiff.probe.plan import Plan


def install(plan: Plan) -> None:
    def count(owner: Any, function: str, name: str) -> None:
        if original := getattr(owner, function, None):

            @functools.wraps(original)
            def counted(*args: Any, **kwargs: Any) -> Any:
                plan.counts[name] = plan.counts.get(name, 0) + 1
                return original(*args, **kwargs)

            setattr(owner, function, counted)

    after_import(
        "megatron.core.transformer.moe.paged_stash",
        lambda stash: count(
            getattr(stash, "PagedStashRunner", None), "prepare_for_rerun", "reruns"
        ),
    )
    after_import(
        "megatron.core.distributed.finalize_model_grads",
        lambda finalize: count(finalize, "get_updated_expert_bias", "bias_updates"),
    )
    after_import(
        "megatron.core.full_cuda_graph",
        lambda _: count(torch.cuda.CUDAGraph, "replay", "graph_replays"),
    )
