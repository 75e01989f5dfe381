"""Token sequences that a model can learn from, the same in every arm."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import torch


def microbatches(args: Namespace, rank: int) -> Iterator[dict[str, Any]]:
    """Tokens follow Zipf's law, and each rank draws from a stream of its own."""
    generator = torch.Generator().manual_seed(args.seed * args.world_size + rank)
    frequencies = 1 / torch.arange(1, args.vocab_size + 1)
    device = torch.cuda.current_device()
    rows, length = args.micro_batch_size, args.seq_length
    positions = torch.arange(length, device=device).expand(rows, length)
    while True:
        text = torch.multinomial(
            frequencies.expand(rows, -1), length + 1, True, generator=generator
        )
        text = text.to(device)
        yield {
            "input_ids": text[:, :-1].contiguous(),
            "labels": text[:, 1:].contiguous(),
            "position_ids": positions,
            "attention_mask": None,  # attention is causal without one
        }
