"""Runs on real ranks: Megatron's flex dispatcher on the stand-in, and its alltoall dispatcher."""

import warnings

import torch
import torch.distributed as dist
from arguments import parse_arguments
from gpt import build_model
from megatron.core import parallel_state
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer.moe import fused_a2a, token_dispatcher
from megatron.core.transformer.transformer_config import TransformerConfig

MODEL = """
--num-layers 1 --hidden-size 16 --num-experts 8 --moe-router-topk 3 --expert-model-parallel-size 2
--disable-bias-linear --swiglu --moe-router-dtype fp32 --moe-flex-dispatcher-backend hybridep
"""
TOKENS, LOCAL_EXPERTS, PAD = 24, 4, 8
BUDGETS = [None, *range(PAD, 2 * TOKENS * LOCAL_EXPERTS + 1, PAD)]


def everything():
    parallel_state.initialize_model_parallel(expert_model_parallel_size=2)
    return {
        "layer": {kind: through_a_layer(kind) for kind in ("alltoall", "flex")},
        "budgets": [dispatched(budget) for budget in BUDGETS],
    }


def through_a_layer(dispatcher):
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    model = build_model(
        parse_arguments(f"{MODEL} --moe-token-dispatcher-type {dispatcher}".split())
    )
    layer = model.decoder.layers[0].mlp
    generator = torch.Generator().manual_seed(dist.get_rank())
    tokens = (10 * torch.randn(TOKENS, 1, 16, generator=generator)).requires_grad_()
    output, _ = layer(tokens)
    output.backward(torch.randn(output.shape, generator=generator))
    gradients = {name: weight.grad for name, weight in layer.named_parameters()}
    tensors = {"output": output, "input": tokens.grad, **gradients}
    return {name: tensor.flatten().tolist() for name, tensor in tensors.items()}


def routing_of(rank):
    """Uneven, and expert 2 gets no token at all."""
    chances = torch.tensor([0.9, 0.2, 0.0, 0.5, 0.4, 0.6, 0.1, 0.3])
    return torch.rand(TOKENS, 8, generator=torch.Generator().manual_seed(rank)) < chances


def dispatched(budget):
    """Each token holds its number in the group, from 1."""
    rank = dist.get_rank()
    buffer = fused_a2a.HybridEPBuffer(group=dist.group.WORLD, num_local_experts=LOCAL_EXPERTS)
    tokens = (torch.arange(TOKENS) + 1.0 + rank * TOKENS)[:, None]
    routing = routing_of(rank)
    rows, probs, _, counts, handle = buffer.dispatch_with_permute(
        hidden=tokens,
        routing_map=routing,
        probs=routing * tokens,
        pad_multiple=PAD,
        num_permuted_tokens=budget,
    )
    # A grouped GEMM leaves the rows that no expert owns as it finds them.
    results = rows.masked_fill(rows == 0, torch.nan)
    combined, _ = buffer.combine_with_unpermute(hidden=results, handle=handle)
    return {
        "budget": budget,
        "routing": routing.tolist(),
        "rows": rows.flatten().tolist(),
        "probs": probs.tolist(),
        "counts": counts.tolist(),
        "overflowed": bool(handle[-1]),
        "copies_returned": (combined / tokens).flatten().tolist(),
    }


def warnings_by_factor():
    """With the reported sizes: 512 tokens, each to 8 of 32 experts, on two ranks."""
    config = TransformerConfig(
        num_layers=1, hidden_size=8, num_attention_heads=1, moe_router_topk=8
    )
    config.use_transformer_engine_op_fuser = True
    routing, said = torch.arange(32).expand(512, 32) % 4 == 0, {}
    for factor in (1.0, 1.9, 2.0, None):
        config.moe_expert_rank_capacity_factor = factor
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _layer in range(2):
                manager = token_dispatcher._HybridEPManager(dist.group.WORLD, 16, 32, config)
                manager.setup_metadata(routing, routing.float())
                manager.dispatch(torch.zeros(512, 8))
        said[str(factor)] = [text for one in caught if "factor" in (text := str(one.message))]
    return said
