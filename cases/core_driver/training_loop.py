"""Sets up the ranks, the model and the optimizer, and trains."""

import os
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch
from arguments import config_from
from gpt import build_model
from logs import log_arguments, log_iteration, log_memory
from megatron.core import parallel_state
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from mock_data import microbatches
from sharding import distribute


def initialize(args: Namespace) -> None:
    if args.deterministic_mode:
        torch.use_deterministic_algorithms(True)
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))
    torch.distributed.init_process_group("nccl")
    since_0_21 = {}
    if instances := args.expert_num_distributed_optimizer_instances:
        since_0_21["expert_num_distributed_optimizer_instances"] = instances
    parallel_state.initialize_model_parallel(
        expert_model_parallel_size=args.expert_model_parallel_size,
        num_distributed_optimizer_instances=args.num_distributed_optimizer_instances,
        create_gloo_process_groups=False,  # only checkpoints use them
        **since_0_21,
    )
    torch.manual_seed(args.seed)
    model_parallel_cuda_manual_seed(args.seed)


def build_scheduler(optimizer: Any, args: Namespace) -> Any:
    return OptimizerParamScheduler(
        optimizer,
        init_lr=0.0,
        max_lr=args.lr,
        min_lr=args.min_lr,
        lr_warmup_steps=0,
        lr_decay_steps=args.train_iters,
        lr_decay_style=args.lr_decay_style,
        start_wd=args.weight_decay,
        end_wd=args.weight_decay,
        wd_incr_steps=args.train_iters,
        wd_incr_style="constant",
    )


def mean_loss(token_losses: Any) -> tuple[Any, dict[str, Any]]:
    loss = token_losses.float().mean()
    return loss, {"lm loss": loss.detach().clone()}


def forward_step(data: Iterator[dict[str, Any]], model: Any) -> tuple[Any, Any]:
    return model(**next(data)), mean_loss


def train_step(model: Any, optimizer: Any, data: Any, args: Namespace) -> tuple[float, float]:
    """Returns the loss over all ranks, and the gradient's norm."""
    model.zero_grad_buffer()
    optimizer.zero_grad()
    results = get_forward_backward_func()(
        forward_step_func=forward_step,
        data_iterator=data,
        model=[model],
        num_microbatches=args.num_microbatches,
        seq_length=args.seq_length,
        micro_batch_size=args.micro_batch_size,
        forward_only=False,
    )
    _, grad_norm, _ = optimizer.step()
    loss = torch.stack([result["lm loss"] for result in results]).mean()
    torch.distributed.all_reduce(loss)
    return loss.item() / args.world_size, float(grad_norm or 0.0)


def train(args: Namespace) -> None:
    initialize(args)
    log_arguments(args)
    model = distribute(build_model(args), args)
    optimizer = get_megatron_optimizer(
        config_from(args, OptimizerConfig), [model], use_gloo_process_groups=False
    )
    scheduler = build_scheduler(optimizer, args)
    data = microbatches(args, torch.distributed.get_rank())

    for iteration in range(1, args.train_iters + 1):
        start = time.perf_counter()
        loss, grad_norm = train_step(model, optimizer, data, args)
        scheduler.step(increment=1)
        seconds = time.perf_counter() - start
        rate = scheduler.get_lr({})
        log_iteration(args, iteration, seconds, rate, loss, grad_norm)
        if iteration in (1, 2, args.train_iters):
            log_memory(iteration)
    torch.distributed.destroy_process_group()
