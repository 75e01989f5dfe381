"""Builds the model, whole, on this rank."""

from argparse import Namespace
from typing import Any

import torch
from arguments import config_from
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_decoder_block_spec
from megatron.core.transformer.module import Float16Module
from megatron.core.transformer.transformer_config import MLATransformerConfig, TransformerConfig


class CausalAttention(torch.nn.Module):
    """torch's fused attention, for want of Transformer Engine's.

    Megatron's local one keeps every score for backward, which the reported runs did not. It also
    rejects multi-latent attention's head sizes, and fails under the hooks of 0.14's Megatron-FSDP.
    """

    def __init__(self, config: Any, softmax_scale: float | None = None, **unused: Any) -> None:
        super().__init__()
        self.dropout, self.scale = config.attention_dropout, softmax_scale

    def forward(self, query: Any, key: Any, value: Any, *mask: Any, **unused: Any) -> Any:
        """Takes [sequence, batch, head, channel], and joins the heads."""
        context = torch.nn.functional.scaled_dot_product_attention(
            *(tensor.permute(1, 2, 0, 3) for tensor in (query, key, value)),
            dropout_p=self.dropout,
            is_causal=True,
            scale=self.scale,
            enable_gqa=True,
        )
        return context.permute(2, 0, 1, 3).flatten(2)


def build_model(args: Namespace) -> Any:
    config = config_from(
        args,
        MLATransformerConfig if args.multi_latent_attention else TransformerConfig,
        num_moe_experts=args.num_experts,
        add_bias_linear=not args.disable_bias_linear,
        gated_linear_unit=args.swiglu,
        activation_func=torch.nn.functional.silu if args.swiglu else torch.nn.functional.gelu,
        gradient_accumulation_fusion=False,
        moe_grouped_gemm=False,
    )
    block = get_gpt_decoder_block_spec(
        config, use_transformer_engine=False, normalization=args.normalization
    )
    for layer in block.layer_specs:
        layer.submodules.self_attention.submodules.core_attention = CausalAttention
    model = GPTModel(
        config,
        block,
        vocab_size=args.padded_vocab_size,
        max_sequence_length=args.seq_length,
        share_embeddings_and_output_weights=not args.untie_embeddings_and_output_weights,
        position_embedding_type=args.position_embedding_type,
    ).cuda(torch.cuda.current_device())
    return Float16Module(config, model) if args.bf16 else model
