"""A GPT model's shape and sharding under Megatron-LM's argument names, and its parameters."""

import ast
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from stepdiff.records.errors import InputError
from stepdiff.records.launch import split_arguments

Size = Annotated[int, Meta(gt=0)]
Dtype = Literal["fp32", "bf16", "fp16", "fp8"]
Strategy = Literal["no_shard", "optim", "optim_grads", "optim_grads_params"]
ModelTable = Mapping[str, int | float | str | bool]

MAX_PATTERN_CHARS = 1000


class ModelShape(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The `[model]` table of case.toml. Names and defaults are those of pretrain_gpt.py."""

    num_layers: Size
    hidden_size: Size
    num_attention_heads: Size
    vocab_size: Size
    make_vocab_size_divisible_by: Size = 128
    untie_embeddings_and_output_weights: bool = False
    position_embedding_type: str = "learned_absolute"
    use_rotary_position_embeddings: bool = False
    max_position_embeddings: int = 0
    normalization: Literal["LayerNorm", "RMSNorm"] = "LayerNorm"
    disable_bias_linear: bool = False
    ffn_hidden_size: Size | None = None
    swiglu: bool = False
    quick_geglu: bool = False

    kv_channels: Size | None = None
    group_query_attention: bool = False
    num_query_groups: Size = 1
    add_qkv_bias: bool = False
    qk_layernorm: bool = False
    attention_output_gate: bool = False
    multi_latent_attention: bool = False
    q_lora_rank: Size | None = None
    kv_lora_rank: Size = 32
    qk_head_dim: Size = 128
    qk_pos_emb_head_dim: Size = 64
    v_head_dim: Size = 128

    num_experts: Size | None = None
    moe_layer_freq: Size | str = 1  # every Nth layer, or a pattern such as "[0]+[1]*3"
    moe_ffn_hidden_size: Size | None = None
    moe_shared_expert_intermediate_size: Size | None = None
    moe_shared_expert_gate: bool = False
    moe_latent_size: Size | None = None  # routed experts work at this width, between projections
    moe_use_norm_before_up_proj: bool = False

    tensor_model_parallel_size: Size = 1
    expert_model_parallel_size: Size = 1
    expert_tensor_parallel_size: Size | None = None
    use_distributed_optimizer: bool = False
    use_megatron_fsdp: bool = False
    megatron_fsdp_version: Literal[1, 2] = 1
    data_parallel_sharding_strategy: Strategy | None = None  # its default varies by release
    expert_data_parallel_sharding_strategy: Strategy | None = None
    outer_dp_sharding_strategy: Literal["no_shard", "optim"] = "no_shard"
    expert_outer_dp_sharding_strategy: Literal["no_shard", "optim"] | None = None
    num_distributed_optimizer_instances: Size = 1
    expert_num_distributed_optimizer_instances: Size | None = None

    bf16: bool = False
    fp16: bool = False
    grad_reduce_in_bf16: bool = False
    accumulate_allreduce_grads_in_fp32: bool = False
    use_precision_aware_optimizer: bool = False
    main_grads_dtype: Dtype = "fp32"
    main_params_dtype: Dtype = "fp32"
    exp_avg_dtype: Dtype = "fp32"
    exp_avg_sq_dtype: Dtype = "fp32"
    megatron_fsdp_main_params_dtype: Dtype | Literal["auto"] = "fp32"
    megatron_fsdp_main_grads_dtype: Dtype | Literal["auto"] = "auto"

    # Read only so that a run which changes them is refused, not miscounted.
    optimizer: str = "adam"
    pipeline_model_parallel_size: Size = 1
    mtp_num_layers: int = 0
    fp8_param_gather: bool = False
    optimizer_cpu_offload: bool = False
    use_torch_fsdp2: bool = False
    fsdp_double_buffer: bool = False
    use_nccl_ub: bool = False  # turns double buffering on, and allocates from NCCL's own pool
    fp4_param_gather: bool = False
    experimental_attention_variant: str = ""
    hybrid_override_pattern: str = ""
    hybrid_layer_pattern: str = ""
    enable_mhc_connections: bool = False
    spec: str = ""
    tensor_parallel_num_weight_shards: Size | None = None
    expert_tensor_parallel_num_weight_shards: Size | None = None


_FIELDS = {field.name: field for field in msgspec.structs.fields(ModelShape)}
_NOT_MODELLED = (
    "optimizer",
    "pipeline_model_parallel_size",
    "mtp_num_layers",
    "fp8_param_gather",
    "optimizer_cpu_offload",
    "use_torch_fsdp2",
    "fsdp_double_buffer",
    "use_nccl_ub",
    "fp4_param_gather",
    "experimental_attention_variant",
    "hybrid_override_pattern",
    "hybrid_layer_pattern",
    "enable_mhc_connections",
    "spec",
)


class Parameters(Struct, frozen=True):
    """The numbers of parameters on one rank, before data-parallel sharding."""

    outside_layers: int  # embeddings, the final norm and the output layer
    in_layers: int  # without the routed experts
    experts: int

    @property
    def dense(self) -> int:
        return self.outside_layers + self.in_layers

    @property
    def total(self) -> int:
        return self.dense + self.experts


def model_shape(table: ModelTable, args: Iterable[str] = ()) -> ModelShape:
    """Return the shape in the `[model]` table, overridden by a run's command line."""
    try:
        shape = msgspec.convert({**table, **_given_in(args)}, ModelShape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"[model] and the run's arguments: {error}") from error
    for name in _NOT_MODELLED:
        if (value := getattr(shape, name)) != _FIELDS[name].default:
            raise InputError(f"expected bytes do not cover {name} = {value}")
    tensor_ranks = shape.tensor_model_parallel_size
    for name, modelled in (
        ("tensor_parallel_num_weight_shards", tensor_ranks),
        (
            "expert_tensor_parallel_num_weight_shards",
            shape.expert_tensor_parallel_size or tensor_ranks,
        ),
    ):
        # As many shards as tensor ranks is plain tensor parallelism.
        if (value := getattr(shape, name)) not in (None, modelled):
            raise InputError(f"expected bytes do not cover {name} = {value}")
    return shape


def _given_in(args: Iterable[str]) -> dict[str, str | int | bool]:
    given: dict[str, str | int | bool] = {}
    for argument in split_arguments(args):
        name = argument.name.removeprefix("--").replace("-", "_")
        if argument.name.startswith("--") and name in _FIELDS:
            value = next(iter(argument.values), "")
            if _FIELDS[name].type is bool:
                given[name] = True
            else:
                given[name] = int(value) if re.fullmatch(r"[0-9]{1,18}", value) else value
    return given


def count_parameters(shape: ModelShape) -> Parameters:
    hidden, tensor_ranks = shape.hidden_size, shape.tensor_model_parallel_size
    expert_tensor_ranks = shape.expert_tensor_parallel_size or tensor_ranks
    width = shape.ffn_hidden_size or (8 * hidden // 3 // 64 * 64 if shape.swiglu else 4 * hidden)
    experts, moe_layers = shape.num_experts or 0, _count_moe_layers(shape)

    attention = _latent_attention(shape) if shape.multi_latent_attention else _attention(shape)
    router = experts * (hidden + _biases(shape, 1))
    shared_width = shape.moe_shared_expert_intermediate_size
    shared_gate = hidden if shape.moe_shared_expert_gate else 0
    shared_expert = _mlp(shape, shared_width, tensor_ranks) + shared_gate if shared_width else 0
    expert_width = shape.moe_ffn_hidden_size or width
    expert = _mlp(shape, expert_width, expert_tensor_ranks, shape.moe_latent_size)
    return Parameters(
        outside_layers=_embeddings(shape) + _norm(shape, hidden),
        in_layers=shape.num_layers * (attention + 2 * _norm(shape, hidden))
        + (shape.num_layers - moe_layers) * _mlp(shape, width, tensor_ranks)
        + moe_layers * (router + shared_expert + _latent_projections(shape)),
        experts=moe_layers * (experts // shape.expert_model_parallel_size) * expert,
    )


def _embeddings(shape: ModelShape) -> int:
    multiple = shape.make_vocab_size_divisible_by
    words = -(-shape.vocab_size // (multiple * shape.tensor_model_parallel_size)) * multiple
    rows = words * (2 if shape.untie_embeddings_and_output_weights else 1)
    learned = shape.position_embedding_type == "learned_absolute"
    if learned and not shape.use_rotary_position_embeddings:
        rows += shape.max_position_embeddings
    return rows * shape.hidden_size


def _attention(shape: ModelShape) -> int:
    hidden, heads = shape.hidden_size, shape.num_attention_heads
    channels = shape.kv_channels or hidden // heads
    groups = shape.num_query_groups if shape.group_query_attention else heads
    gates = heads if shape.attention_output_gate else 0
    qkv = (heads + gates + 2 * groups) * channels // shape.tensor_model_parallel_size
    projected = heads * channels // shape.tensor_model_parallel_size
    biases = (qkv if shape.add_qkv_bias else _biases(shape, qkv)) + _biases(shape, hidden)
    norms = 2 * _norm(shape, channels) if shape.qk_layernorm else 0
    return (qkv + projected) * hidden + biases + norms


def _latent_attention(shape: ModelShape) -> int:
    """Count as Transformer Engine does, which splits no down projection over tensor ranks."""
    hidden, q_rank, kv_rank = shape.hidden_size, shape.q_lora_rank or 0, shape.kv_lora_rank
    heads = shape.num_attention_heads // shape.tensor_model_parallel_size
    down = hidden * (q_rank + kv_rank + shape.qk_pos_emb_head_dim)
    q_up = (q_rank or hidden) * heads * (shape.qk_head_dim + shape.qk_pos_emb_head_dim)
    kv_up = kv_rank * heads * (shape.qk_head_dim + shape.v_head_dim)
    out = heads * shape.v_head_dim * hidden + _biases(shape, hidden)
    return down + q_up + kv_up + out + (_norm(shape, q_rank + kv_rank) if shape.qk_layernorm else 0)


def _mlp(shape: ModelShape, width: int, tensor_ranks: int, latent: int | None = None) -> int:
    outer, down = latent or shape.hidden_size, width // tensor_ranks
    up = 2 * down if shape.swiglu or shape.quick_geglu else down
    return (up + down) * outer + _biases(shape, up + outer)


def _latent_projections(shape: ModelShape) -> int:
    """Count the projections into the experts' width and back. Tensor ranks split neither."""
    if not (latent := shape.moe_latent_size):
        return 0
    norm = _norm(shape, latent) if shape.moe_use_norm_before_up_proj else 0
    return 2 * latent * shape.hidden_size + _biases(shape, latent + shape.hidden_size) + norm


def _norm(shape: ModelShape, width: int) -> int:
    return width if shape.normalization == "RMSNorm" else 2 * width


def _biases(shape: ModelShape, count: int) -> int:
    return 0 if shape.disable_bias_linear else count


def _count_moe_layers(shape: ModelShape) -> int:
    frequency = shape.moe_layer_freq
    if not shape.num_experts:
        return 0
    if isinstance(frequency, int):
        return -(-shape.num_layers // frequency)
    try:
        if len(frequency) <= MAX_PATTERN_CHARS:
            layers, moe_layers = _count_pattern(ast.parse(frequency.strip(), mode="eval").body)
            if layers == shape.num_layers:
                return moe_layers
    except (SyntaxError, ValueError, RecursionError):
        pass
    raise InputError(
        f"moe_layer_freq: {frequency[:80]!r} is not a pattern of {shape.num_layers} zeros and ones"
    )


def _count_pattern(node: ast.expr) -> tuple[int, int]:
    """Return a pattern's length and its number of ones, without evaluating it as Megatron does."""
    match node:
        case ast.List(items) if all(ast.unparse(item) in ("0", "1") for item in items):
            return len(items), sum(int(ast.unparse(item)) for item in items)
        case ast.BinOp(left, ast.Add(), right):
            first, second = _count_pattern(left), _count_pattern(right)
            return first[0] + second[0], first[1] + second[1]
        case ast.BinOp(part, ast.Mult(), ast.Constant(int(times))) | ast.BinOp(
            ast.Constant(int(times)), ast.Mult(), part
        ):
            length, ones = _count_pattern(part)
            return length * times, ones * times
    raise ValueError(node)
