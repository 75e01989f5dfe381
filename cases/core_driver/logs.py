"""Prints what Megatron-LM's training loop prints, in its format, from rank 0."""

import math
from argparse import Namespace
from datetime import datetime

import torch

MIB = 1 << 20


def print_once(text: str) -> None:
    if torch.distributed.get_rank() == 0:
        print(text, flush=True)


def log_arguments(args: Namespace) -> None:
    lines = [
        f"  {name} {'.' * (48 - len(name))} {value}" for name, value in sorted(vars(args).items())
    ]
    top, bottom = f"{'-' * 24} arguments {'-' * 24}", f"{'-' * 20} end of arguments {'-' * 21}"
    print_once("\n".join([top, *lines, bottom]))


def log_iteration(
    args: Namespace, iteration: int, seconds: float, rate: float, loss: float, grad_norm: float
) -> None:
    fields = [
        f"[{datetime.now():%Y-%m-%d %H:%M:%S.%f}] iteration {iteration:8d}/{args.train_iters:8d}",
        f"consumed samples: {iteration * args.global_batch_size:12d}",
        f"elapsed time per iteration (ms): {seconds * 1000:.1f}",
        f"learning rate: {rate:.6E}",
        f"global batch size: {args.global_batch_size:5d}",
        f"lm loss: {loss:.6E}",
        "loss scale: 1.0",
        f"grad norm: {grad_norm:.3f}",
        f"number of skipped iterations: {0:3d}",  # without loss scaling, none is
        f"number of nan iterations: {math.isnan(loss):3d}",
    ]
    print_once(f" {' | '.join(fields)} |")


def log_memory(iteration: int) -> None:
    figures = {
        "allocated": torch.cuda.memory_allocated(),
        "max allocated": torch.cuda.max_memory_allocated(),
        "reserved": torch.cuda.memory_reserved(),
        "max reserved": torch.cuda.max_memory_reserved(),
    }
    if any(figures.values()):  # without a GPU they are known only while memory is being recorded
        text = " | ".join(f"{name}: {size / MIB:.2f}" for name, size in figures.items())
        print_once(f"[Rank 0] (after {iteration} iterations) memory (MB) | {text}")
