"""Trains the DeepSeek-V3 proxy of Megatron-LM #7264 with Megatron-Bridge 0.8, on mock data.

The model and its sizes are that report's, for eight ranks. Flags are spelled as in Megatron-LM.
Without --use-megatron-fsdp this is the DDP reference. This is the reported v2:

    torchrun --nproc_per_node=8 pretrain_proxy.py --use-megatron-fsdp --megatron-fsdp-version 2
        --moe-token-dispatcher-type flex --moe-expert-rank-capacity-factor 1.0
        --expert-num-distributed-optimizer-instances 1
"""

import argparse
import os
from functools import partial
from types import SimpleNamespace
from typing import Any

Settings = dict[str, Any]

SEED = 1234  # of both weights and data, so that every arm starts alike
SIZES = {
    "--train-iters": 20,
    "--global-batch-size": 16,  # 8 ranks x 2 microbatches
    "--micro-batch-size": 1,
    "--expert-model-parallel-size": 2,
    "--num-distributed-optimizer-instances": 4,
    "--num-layers": 4,  # the first is dense
    "--hidden-size": 1024,
    "--ffn-hidden-size": 2816,
    "--num-attention-heads": 8,
    "--q-lora-rank": 512,
    "--kv-lora-rank": 512,
    "--num-experts": 32,
    "--moe-router-topk": 8,
    "--moe-ffn-hidden-size": 512,  # of the shared expert too
    "--seq-length": 512,
    "--vocab-size": 32000,
}

LATENT_ATTENTION: Settings = {
    "multi_latent_attention": True,
    "qk_head_dim": 128,
    "qk_pos_emb_head_dim": 64,
    "v_head_dim": 128,
    "qk_layernorm": True,
    "position_embedding_type": "rope",
    "rope_type": "rope",
    "rotary_base": 10000.0,
    "attention_dropout": 0.0,
    "attention_softmax_in_fp32": False,
}
ROUTER: Settings = {
    "moe_router_score_function": "sigmoid",
    "moe_router_pre_softmax": True,
    "moe_router_enable_expert_bias": True,
    "moe_router_dtype": "fp32",
    "moe_router_load_balancing_type": "seq_aux_loss",
    "moe_aux_loss_coeff": 1e-4,
}
LAYERS: Settings = {
    "normalization": "RMSNorm",
    "layernorm_epsilon": 1e-5,
    "gated_linear_unit": True,
    "add_bias_linear": False,
    "hidden_dropout": 0.0,
    "init_method_std": 0.02,
    "share_embeddings_and_output_weights": False,
    "make_vocab_size_divisible_by": 128,
}
KERNELS: Settings = {
    "transformer_impl": "transformer_engine",
    "use_te_rng_tracker": True,
    "moe_grouped_gemm": True,
    "moe_permute_fusion": True,
    "bias_activation_fusion": True,
    "bias_dropout_fusion": True,
    "masked_softmax_fusion": True,
    "persist_layer_norm": True,
    "apply_rope_fusion": False,
    "cross_entropy_loss_fusion": False,
    "gradient_accumulation_fusion": False,
    "moe_shared_expert_overlap": False,
}
DISPATCHERS: dict[str, Settings] = {
    "alltoall": {"moe_flex_dispatcher_backend": None},
    "flex": {"moe_flex_dispatcher_backend": "hybridep", "use_transformer_engine_op_fuser": True},
}
# Megatron-LM's own script sets these under CUDA graphs. Bridge and the reported script do not.
V1_UNDER_GRAPHS: Settings = {
    "megatron_fsdp_cuda_graph_mode": True,
    "fsdp_all_gather_in_start_param_sync": False,
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def parse_flags(argv: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add = parser.add_argument
    add("--use-megatron-fsdp", action="store_true")
    add("--megatron-fsdp-version", type=int, choices=[1, 2], default=1)
    add(
        "--data-parallel-sharding-strategy",
        choices=["no_shard", "optim", "optim_grads", "optim_grads_params"],
        default="optim_grads_params",
    )
    add("--overlap-grad-reduce", action="store_true")
    add("--moe-token-dispatcher-type", choices=DISPATCHERS, default="alltoall")
    add("--cuda-graph-impl", choices=["none", "full_iteration"], default="none")
    add("--moe-expert-rank-capacity-factor", type=float, metavar="X", help="with flex only")
    add("--megatron-fsdp-cuda-graph-mode", action="store_true", help="v1 under CUDA graphs")
    add("--deterministic-mode", action="store_true")
    add("--distributed-backend", choices=["nccl", "gloo"], default="nccl")
    add("--ckpt-format", help="ignored: nothing is saved or loaded")
    for flag, reported in SIZES.items():
        add(flag, type=positive, default=reported, metavar="N", help=f"default: {reported}")
    add(
        "--expert-num-distributed-optimizer-instances",
        type=positive,
        metavar="N",
        help="v2 only; 1 shards the experts on a flat mesh",
    )
    add(
        "--validate-only",
        type=positive,
        nargs="?",
        const=8,
        metavar="RANKS",
        help="run Bridge's validation for this many ranks (default: 8) and stop",
    )
    flags = parser.parse_args(argv)
    if flags.cuda_graph_impl != "none" and not flags.moe_expert_rank_capacity_factor:
        parser.error("CUDA graphs need static shapes: add --moe-expert-rank-capacity-factor")
    return flags


def model_settings(flags: argparse.Namespace) -> Settings:
    return dict(
        **LATENT_ATTENTION,
        **ROUTER,
        **LAYERS,
        **KERNELS,
        **DISPATCHERS[flags.moe_token_dispatcher_type],
        moe_expert_rank_capacity_factor=flags.moe_expert_rank_capacity_factor,
        moe_token_dispatcher_type=flags.moe_token_dispatcher_type,
        cuda_graph_impl=flags.cuda_graph_impl,
        deterministic_mode=flags.deterministic_mode,
        expert_model_parallel_size=flags.expert_model_parallel_size,
        expert_tensor_parallel_size=1,
        num_layers=flags.num_layers,
        moe_layer_freq=[int(layer > 0) for layer in range(flags.num_layers)],
        hidden_size=flags.hidden_size,
        ffn_hidden_size=flags.ffn_hidden_size,
        num_attention_heads=flags.num_attention_heads,
        q_lora_rank=flags.q_lora_rank,
        kv_lora_rank=flags.kv_lora_rank,
        num_moe_experts=flags.num_experts,
        moe_router_topk=flags.moe_router_topk,
        moe_ffn_hidden_size=flags.moe_ffn_hidden_size,
        moe_shared_expert_intermediate_size=flags.moe_ffn_hidden_size,
        seq_length=flags.seq_length,
        vocab_size=flags.vocab_size,
    )


def sharding_settings(flags: argparse.Namespace) -> Settings:
    common = {"overlap_grad_reduce": flags.overlap_grad_reduce, "average_in_collective": False}
    if not flags.use_megatron_fsdp:
        return dict(common, use_megatron_fsdp=False, use_distributed_optimizer=True)
    instances = flags.num_distributed_optimizer_instances
    return dict(
        common,
        use_megatron_fsdp=True,
        megatron_fsdp_version=flags.megatron_fsdp_version,
        use_distributed_optimizer=flags.megatron_fsdp_version == 1,  # v2 has its own
        data_parallel_sharding_strategy=flags.data_parallel_sharding_strategy,
        num_distributed_optimizer_instances=instances,
        outer_dp_sharding_strategy="optim" if instances > 1 else "no_shard",
        **(V1_UNDER_GRAPHS if flags.megatron_fsdp_cuda_graph_mode else {}),
        **_expert_mesh(flags),
    )


def _expert_mesh(flags: argparse.Namespace) -> Settings:
    """Left out unless asked for: the reported commit has no such setting, and v1 refuses it."""
    instances = flags.expert_num_distributed_optimizer_instances
    if not instances or flags.megatron_fsdp_version != 2:
        return {}
    return {"expert_num_distributed_optimizer_instances": instances}


def bridge_config(flags: argparse.Namespace) -> Any:
    import torch
    from megatron.bridge.models.mla_provider import MLAModelProvider
    from megatron.bridge.training import config
    from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec

    steps, sharding, weight_decay = flags.train_iters, sharding_settings(flags), 0.01
    return config.ConfigContainer(
        rng=config.RNGConfig(seed=SEED),
        dist=config.DistributedInitConfig(distributed_backend=flags.distributed_backend),
        ddp=config.DistributedDataParallelConfig(**sharding),
        model=MLAModelProvider(
            **model_settings(flags),
            bf16=True,
            params_dtype=torch.bfloat16,
            activation_func=torch.nn.functional.silu,
            transformer_layer_spec=partial(get_gpt_decoder_block_spec, use_transformer_engine=True),
        ),
        tokenizer=config.TokenizerConfig(
            tokenizer_type="NullTokenizer", vocab_size=flags.vocab_size
        ),
        dataset=config.MockGPTDatasetConfig(
            seq_length=flags.seq_length,
            random_seed=SEED,
            dataloader_type="single",
            data_sharding=True,
            num_workers=1,
            num_dataset_builder_threads=1,
            eod_mask_loss=False,
            reset_attention_mask=False,
            reset_position_ids=False,
        ),
        train=config.TrainingConfig(
            train_iters=steps,
            micro_batch_size=flags.micro_batch_size,
            global_batch_size=flags.global_batch_size,
            exit_signal_handler=True,
        ),
        optimizer=config.OptimizerConfig(
            optimizer="adam",
            adam_beta1=0.9,
            adam_beta2=0.95,
            adam_eps=1e-8,
            lr=1e-4,
            min_lr=1e-5,
            weight_decay=weight_decay,
            clip_grad=1.0,
            bf16=True,
            use_precision_aware_optimizer=True,
            use_distributed_optimizer=sharding["use_distributed_optimizer"],
        ),
        scheduler=config.SchedulerConfig(
            lr_warmup_init=0.0,
            lr_warmup_iters=2,
            lr_decay_style="cosine",
            lr_decay_iters=max(steps, SIZES["--train-iters"]),  # a short run is a prefix of a long
            weight_decay_incr_style="constant",
            start_weight_decay=weight_decay,
            end_weight_decay=weight_decay,
            override_opt_param_scheduler=True,
        ),
        logger=config.LoggerConfig(log_interval=1, log_params_norm=False),
        rerun_state_machine=config.RerunStateMachineConfig(check_for_nan_in_loss=False),
        validation=config.ValidationConfig(eval_iters=0, eval_interval=steps + 1),
        checkpoint=config.CheckpointConfig(
            ckpt_format="fsdp_dtensor" if flags.use_megatron_fsdp else "torch_dist",
            async_save=False,
        ),
    )


def validate(flags: argparse.Namespace, ranks: int) -> None:
    """Everything Bridge checks before it starts the process group and builds the model.

    This needs no GPU, but Transformer Engine does not load without the driver's libcuda.
    """
    import torch

    os.environ.update(RANK="0", WORLD_SIZE=str(ranks))
    if not torch.cuda.is_available():  # both libraries ask which GPU they would dispatch on
        print("There is no GPU here: assuming an H100.")
        h100 = SimpleNamespace(name="NVIDIA H100", major=9, minor=0)
        torch.cuda.get_device_properties = lambda device=None: h100
        torch.cuda.current_device = lambda: 0

    from megatron.bridge.training.config import runtime_config_update

    runtime_config_update(bridge_config(flags))
    print(f"Bridge accepts these settings for {ranks} ranks. No model was built.")


def main() -> None:
    flags = parse_flags()
    # Transformer Engine reads this on import, which is why Bridge is imported late.
    if flags.moe_token_dispatcher_type == "flex":
        os.environ.setdefault("NVTE_CUTEDSL_FUSED_GROUPED_MLP", "1")
    if flags.validate_only:
        validate(flags, flags.validate_only)
        return

    from megatron.bridge.training.gpt_step import forward_step
    from megatron.bridge.training.pretrain import pretrain

    pretrain(bridge_config(flags), forward_step)


if __name__ == "__main__":
    main()
