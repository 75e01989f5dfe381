"""Trains a GPT on mock data with megatron-core alone, under Megatron's DDP or Megatron-FSDP.

It takes the flags of Megatron-LM's pretrain_gpt.py (see arguments.py) and prints the same log, but
needs neither that script nor Transformer Engine, so it runs on released wheels from 0.14 on. It
asks for CUDA and NCCL like any other script; without a GPU, the probe supplies them.
"""

import gc

from arguments import parse_arguments


def main() -> None:
    args = parse_arguments()
    gc.disable()  # collecting while Megatron is imported frees nothing, and takes a second
    from training_loop import train

    gc.freeze()
    if not args.manual_gc:
        gc.enable()
    train(args)


if __name__ == "__main__":
    main()
