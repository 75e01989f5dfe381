"""The flags of Megatron-LM's pretrain_gpt.py that the cases use, with the same names."""

import argparse
import dataclasses
import os
from typing import Any

import torch

# A flag's type is that of its default; a bare type stands for a default of None.
MODEL: dict[str, Any] = {
    "num-layers": 2,
    "hidden-size": 64,
    "ffn-hidden-size": int,
    "num-attention-heads": 4,
    "group-query-attention": False,
    "num-query-groups": 1,
    "kv-channels": int,
    "seq-length": 32,
    "vocab-size": 256,
    "make-vocab-size-divisible-by": 128,
    "normalization": "LayerNorm",
    "swiglu": False,
    "qk-layernorm": False,
    "disable-bias-linear": False,
    "untie-embeddings-and-output-weights": False,
    "position-embedding-type": "learned_absolute",
    "attention-dropout": 0.1,
    "hidden-dropout": 0.1,
    "bf16": False,
}
LATENT_ATTENTION: dict[str, Any] = {
    "multi-latent-attention": False,
    "q-lora-rank": int,
    "kv-lora-rank": 32,
    "qk-head-dim": 128,
    "qk-pos-emb-head-dim": 64,
    "v-head-dim": 128,
    "rope-type": "yarn",
}
EXPERTS: dict[str, Any] = {
    "num-experts": int,
    "moe-ffn-hidden-size": int,
    "moe-shared-expert-intermediate-size": int,
    "moe-router-topk": 2,
    "moe-router-pre-softmax": False,
    "moe-router-load-balancing-type": "aux_loss",
    "moe-router-score-function": "softmax",
    "moe-router-enable-expert-bias": False,
    "moe-router-dtype": str,
    "moe-aux-loss-coeff": 0.0,
    "moe-token-dispatcher-type": "allgather",
    "moe-flex-dispatcher-backend": "deepep",
    "expert-model-parallel-size": 1,
}
SHARDING: dict[str, Any] = {
    "use-megatron-fsdp": False,
    "megatron-fsdp-version": 1,
    "data-parallel-sharding-strategy": "no_shard",
    "outer-dp-sharding-strategy": "no_shard",
    "num-distributed-optimizer-instances": 1,
    "expert-num-distributed-optimizer-instances": int,
    "overlap-grad-reduce": False,
    "megatron-fsdp-split-units": False,  # of the memory case's second patch for 0.21
    "grad-reduce-in-bf16": False,
    "ddp-bucket-size": int,
    "use-distributed-optimizer": False,  # whatever is given: on, except under Megatron-FSDP v2
    "ckpt-format": str,  # unused, since nothing is saved
}
TRAINING: dict[str, Any] = {
    "train-iters": 10,
    "micro-batch-size": 1,
    "global-batch-size": int,
    "lr": 1e-4,
    "min-lr": 0.0,
    "lr-decay-style": "linear",
    "adam-beta2": 0.999,
    "weight-decay": 0.01,
    "clip-grad": 1.0,
    "seed": 1234,
    "deterministic-mode": False,
    "manual-gc": False,
}


def parse_arguments(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    for name, default in (MODEL | LATENT_ATTENTION | EXPERTS | SHARDING | TRAINING).items():
        if default is False:
            parser.add_argument(f"--{name}", action="store_true")
        elif isinstance(default, type):
            parser.add_argument(f"--{name}", type=default)
        else:
            parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--moe-layer-freq", type=_layer_pattern, default=1, help="N or [0,1,1]")
    parser.add_argument(
        "--megatron-fsdp-main-grads-dtype", choices=("auto", "fp32"), default="auto"
    )
    args = parser.parse_args(argv)

    args.world_size = args.data_parallel_size = int(os.environ.get("WORLD_SIZE", "1"))
    samples_at_once = args.micro_batch_size * args.world_size
    args.global_batch_size = args.global_batch_size or samples_at_once
    if args.global_batch_size % samples_at_once:
        parser.error(f"--global-batch-size must be a multiple of {samples_at_once}")
    args.num_microbatches = args.global_batch_size // samples_at_once
    args.padded_vocab_size = args.vocab_size + -args.vocab_size % args.make_vocab_size_divisible_by
    args.params_dtype = torch.bfloat16 if args.bf16 else torch.float32
    args.accumulate_allreduce_grads_in_fp32 = args.bf16 and not args.grad_reduce_in_bf16
    if not args.group_query_attention:
        args.num_query_groups = None
    if not args.use_megatron_fsdp:
        args.megatron_fsdp_version = 1
        args.data_parallel_sharding_strategy = args.outer_dp_sharding_strategy = "no_shard"
        args.num_distributed_optimizer_instances = 1
    if args.megatron_fsdp_version != 2:  # only v2 can give experts a mesh of their own
        args.expert_num_distributed_optimizer_instances = None
    args.use_distributed_optimizer = args.megatron_fsdp_version != 2
    return args


def _layer_pattern(text: str) -> int | list[int]:
    return [int(n) for n in text.strip("[]").split(",")] if text.startswith("[") else int(text)


def config_from(args: argparse.Namespace, config_class: Any, **more: Any) -> Any:
    """Fill the fields that this version of the class has, from the arguments of their names."""
    values = vars(args) | more
    names = [field.name for field in dataclasses.fields(config_class) if field.init]
    return config_class(**{name: values[name] for name in names if name in values})
