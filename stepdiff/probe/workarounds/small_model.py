"""Lets Megatron's own script train a small model without Transformer Engine, Apex or a GPU."""

import copy
import functools
import os
from typing import Any

import torch

from stepdiff.probe.hooks.imports import after_import
from stepdiff.probe.plan import Plan
from stepdiff.probe.workarounds.core import FSDP, Workaround

CORE = "megatron.core"
QUEUE_LIMIT = "STEPDIFF_FSDP_QUEUE_LIMIT"


def install(plan: Plan) -> None:
    workarounds: list[tuple[str, str, Workaround]] = [
        (f"{CORE}.datasets.gpt_dataset", "MockGPTLowLevelDataset", _mock_the_same_tokens),
        (f"{CORE}.transformer.torch_norm", "WrappedTorchNorm", _let_norms_share_the_sequence),
        (f"{CORE}.ops.norm.torch_norm", "WrappedTorchNorm", _let_norms_share_the_sequence),
        (f"{CORE}.transformer.dot_product_attention", "DotProductAttention", _accept_head_sizes),
        (f"{CORE}.transformer.utils", "attention_mask_func", _mask_a_copy_under_fsdp),
    ]
    if QUEUE_LIMIT in os.environ:
        workarounds.append((f"{FSDP}.megatron_fsdp", "MegatronFSDP", _limit_the_queue))
    for module, name, workaround in workarounds:
        after_import(module, functools.partial(_where_defined, name, workaround, plan))


def _where_defined(name: str, workaround: Workaround, plan: Plan, module: Any) -> None:
    """Apply the workaround only if the module defines `name`, and does not just forward to it."""
    if name in vars(module):
        workaround(module, plan)


def _mock_the_same_tokens(gpt_dataset: Any, plan: Plan) -> None:
    """Give every version the same mock tokens, so that their losses can be compared.

    0.14's run to 4095 whatever the vocabulary. Later versions wrap around, but disagree by one on
    the vocabulary's size and its end token.
    """
    dataset = gpt_dataset.MockGPTLowLevelDataset
    initialize = dataset.__init__

    @functools.wraps(initialize)
    def note_the_vocabulary(self: Any, tokenizer: Any) -> None:
        initialize(self, tokenizer)
        self.distinct_tokens = 2 ** ((tokenizer.vocab_size - 2).bit_length() - 1)
        plan.note("mock tokens that fit the vocabulary, the same in every version")

    def document(self: Any, index: int) -> Any:
        return (torch.arange(int(self.sequence_lengths[index])) % self.distinct_tokens).numpy()

    dataset.__init__, dataset.__getitem__ = note_the_vocabulary, document


def _let_norms_share_the_sequence(torch_norm: Any, plan: Plan) -> None:
    """Allow torch's norms under sequence parallelism, where Megatron asks for Apex's.

    Apex's only add a mark to their weights, by which Megatron sums those gradients over the tensor-
    parallel ranks.
    """
    build = torch_norm.WrappedTorchNorm.__new__

    @functools.wraps(build)
    def build_marked(cls: Any, config: Any, *args: Any, **kwargs: Any) -> Any:
        if not config.sequence_parallel:
            return build(cls, config, *args, **kwargs)
        whole_sequence = copy.copy(config)
        whole_sequence.sequence_parallel = False
        norm = build(cls, whole_sequence, *args, **kwargs)
        for parameter in norm.parameters():
            parameter.sequence_parallel = True
        plan.note("torch's norms under sequence parallelism")
        return norm

    torch_norm.WrappedTorchNorm.__new__ = staticmethod(build_marked)


def _accept_head_sizes(module: Any, plan: Plan) -> None:
    """Let Megatron's own attention take the head sizes that multi-latent attention passes.

    Only Transformer Engine's takes them. Megatron's needs the values' size, for its output's width.
    """
    initialize = module.DotProductAttention.__init__

    @functools.wraps(initialize)
    def with_head_sizes(
        self: Any, *args: Any, k_channels: int = 0, v_channels: int = 0, **kwargs: Any
    ) -> None:
        initialize(self, *args, **kwargs)
        if v_channels:
            self.hidden_size_per_partition = v_channels * self.num_attention_heads_per_partition
            plan.note("Megatron's unfused attention under multi-latent attention")

    module.DotProductAttention.__init__ = with_head_sizes


def _mask_a_copy_under_fsdp(utils: Any, plan: Plan) -> None:
    """Mask a copy of the scores, as 0.14's Megatron-FSDP forbids writing to a module's input."""
    mask = utils.attention_mask_func

    @functools.wraps(mask)
    def mask_safely(scores: Any, *args: Any, **kwargs: Any) -> Any:
        if type(scores.grad_fn).__name__ == "RegisterFSDPBackwardFunctionBackward":
            scores = scores.clone()
            plan.note("a copy of the attention scores, which Megatron-FSDP's hooks protect")
        return mask(scores, *args, **kwargs)

    utils.attention_mask_func = mask_safely


def _limit_the_queue(module: Any, plan: Plan) -> None:
    """Megatron-FSDP v1 lets up to 1e9 elements queue for reduction, which no small model reaches.

    --suggested-communication-unit-size would also override the versions that choose a lower limit.
    """
    initialize, limit = module.MegatronFSDP.__init__, int(os.environ[QUEUE_LIMIT])

    @functools.wraps(initialize)
    def with_limit(fsdp: Any, *args: Any, **kwargs: Any) -> None:
        initialize(fsdp, *args, **kwargs)
        if getattr(fsdp, "suggested_RS_queue_capacity", 0) > limit:
            fsdp.suggested_RS_queue_capacity, fsdp.suggested_AG_prefetch_size = limit, limit // 2
            plan.note(f"a limit of {limit} elements on Megatron-FSDP's queues")

    module.MegatronFSDP.__init__ = with_limit
