"""Wraps the model in Megatron's DDP or Megatron-FSDP, as megatron/training/training.py does."""

import importlib
from argparse import Namespace
from pathlib import Path
from typing import Any

import megatron.core
import torch
from arguments import config_from
from logs import print_once
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.distributed.fsdp.mcore_fsdp_adapter import FullyShardedDataParallel


def distribute(model: Any, args: Namespace) -> Any:
    config = model.config
    ddp_config = _ddp_config(args)
    resolver = _resolve_bucket_size(ddp_config, sum(p.numel() for p in model.parameters()))
    print_once(f"bucket_size resolved to {ddp_config.bucket_size} by {resolver}")

    wrapper = FullyShardedDataParallel if args.use_megatron_fsdp else DistributedDataParallel
    groups = {}
    if args.megatron_fsdp_version == 2:
        from megatron.core.process_groups_config import ProcessGroupCollection

        groups["pg_collection"] = ProcessGroupCollection.use_mpu_process_groups()
    model = wrapper(config=config, ddp_config=ddp_config, module=model, **groups)

    config.finalize_model_grads_func = finalize_model_grads
    # v1 turns the overlap on in the config as it wraps; v2 reduces in every backward regardless.
    if ddp_config.overlap_grad_reduce or args.megatron_fsdp_version == 2:
        config.no_sync_func = model.no_sync
    return model


def _ddp_config(args: Namespace) -> Any:
    if args.megatron_fsdp_version != 1 and not hasattr(
        DistributedDataParallelConfig, "megatron_fsdp_version"
    ):
        raise SystemExit("This megatron-core has no --megatron-fsdp-version.")
    fp32_gradients = args.megatron_fsdp_main_grads_dtype == "fp32"
    return config_from(
        args,
        DistributedDataParallelConfig,
        bucket_size=args.ddp_bucket_size,
        grad_reduce_in_fp32=args.accumulate_allreduce_grads_in_fp32,
        megatron_fsdp_main_grads_dtype=torch.float32 if fp32_gradients else None,
    )


def _resolve_bucket_size(ddp_config: Any, parameters: int) -> str:
    """Use upstream's own code where it can be called, so that a fix there shows. Says whose."""
    group = parallel_state.get_data_parallel_group(with_context_parallel=True)
    if hasattr(ddp_config, "resolve_bucket_size"):
        ddp_config.resolve_bucket_size(num_parameters=parameters, data_parallel_size=group.size())
        return "upstream's DistributedDataParallelConfig.resolve_bucket_size"

    training = Path(megatron.core.__file__).parents[1] / "training" / "training.py"
    # Looked up in the text first: importing the training loop is slow, and often impossible.
    if training.exists() and "def resolve_ddp_bucket_size(" in training.read_text():
        try:
            resolve = importlib.import_module("megatron.training.training").resolve_ddp_bucket_size
        except ImportError as error:
            print_once(f"upstream's resolve_ddp_bucket_size cannot be imported: {error}")
        else:
            overlap = ddp_config.overlap_grad_reduce
            ddp_config.bucket_size = resolve(ddp_config, group, overlap, parameters)
            return "upstream's training.py:resolve_ddp_bucket_size"

    if not ddp_config.overlap_grad_reduce:
        ddp_config.bucket_size = None
    elif ddp_config.bucket_size is None:
        ddp_config.bucket_size = max(40_000_000, 1_000_000 * group.size())
    return "this driver, by the rule in training.py:get_model"
