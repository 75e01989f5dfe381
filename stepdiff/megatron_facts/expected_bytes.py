"""What weights, main weights, gradients and Adam's state should take on a rank.

The moment is the end of an optimizer step. Left out: padding of buckets, library workspaces,
activations and temporary buckets.
"""

from msgspec import Struct

from stepdiff.megatron_facts.model_shape import (
    ModelShape,
    ModelTable,
    Parameters,
    Strategy,
    count_parameters,
    model_shape,
)
from stepdiff.records.errors import InputError
from stepdiff.records.run import Run
from stepdiff.records.tree import major_and_minor

BYTES = {"fp32": 4, "bf16": 2, "fp16": 2, "fp8": 1}

# Megatron-FSDP v1 changed what it allocates in these releases.
KEEPS_GATHERED_WEIGHTS_SINCE = (0, 18)
IGNORES_FP32_REDUCE_FLAG_SINCE = (0, 19)


class ExpectedRow(Struct, frozen=True):
    item: str
    bytes: int
    how: str  # the arithmetic, such as "4 B x (736,210,432 / 8 + 3,623,878,656 / 8)"


class ExpectedBytes(Struct, frozen=True):
    parameters: Parameters
    rows: tuple[ExpectedRow, ...]

    @property
    def total_bytes(self) -> int:
        return sum(row.bytes for row in self.rows)


class _Shards(Struct, frozen=True):
    """The number of ranks among which each buffer is divided."""

    weights: int
    gradients: int
    optimizer: int


def expected_for_run(table: ModelTable, run: Run) -> ExpectedBytes:
    """Work out a run's bytes. Raise InputError if its shape is incomplete or not modelled."""
    release = run.versions.get("megatron-core") or run.megatron.release
    return expected_bytes(model_shape(table, run.args), run.ranks, release)


def expected_bytes(shape: ModelShape, ranks: int, release: str = "") -> ExpectedBytes:
    """Work out the bytes on one rank. An unknown `release` counts as the newest."""
    parameters = count_parameters(shape)
    dense = _dense_shards(shape, ranks)
    experts = _expert_shards(shape, ranks) if parameters.experts else dense

    def row(item: str, size: int, buffer: str) -> ExpectedRow:
        shards = getattr(dense, buffer), getattr(experts, buffer)
        return _row(item, size, (parameters.dense, shards[0]), (parameters.experts, shards[1]))

    gradient_size = _gradient_size(shape, release)
    moments = (shape.exp_avg_dtype, shape.exp_avg_sq_dtype)
    rows = [
        row("weights", _weight_size(shape), "weights"),
        row("main weights", _main_weight_size(shape), "optimizer"),
        row("gradients", gradient_size, "gradients"),
        row("optimizer state", sum(BYTES[dtype] for dtype in moments), "optimizer"),
    ]
    # Without a precision-aware Adam, gradients are cast for it. v2 drops its cast after the step.
    keeps_cast = not shape.use_precision_aware_optimizer and not _is_fsdp(shape, 2)
    if keeps_cast and gradient_size < _main_weight_size(shape):
        rows.append(row("gradients cast for the optimizer", _main_weight_size(shape), "optimizer"))
    # AllGatherPipeline.reset releases only the buckets of FSDP units, which are the layers.
    if _is_fsdp(shape, 1) and dense.weights > 1 and _since(release, KEEPS_GATHERED_WEIGHTS_SINCE):
        gathered = (parameters.outside_layers, 1)
        rows.append(_row("embeddings kept gathered", _weight_size(shape), gathered))
    return ExpectedBytes(parameters, tuple(row for row in rows if row.bytes))


def _row(item: str, size: int, *parts: tuple[int, int]) -> ExpectedRow:
    """Make a row from parts, each a number of elements and the number of ranks that share them."""
    terms = [f"{count:,}" + (f" / {ranks}" if ranks > 1 else "") for count, ranks in parts if count]
    how = f"{size} B x " + (terms[0] if len(terms) == 1 else f"({' + '.join(terms)})")
    return ExpectedRow(item, size * sum(-(-count // ranks) for count, ranks in parts), how)


def _dense_shards(shape: ModelShape, ranks: int) -> _Shards:
    return _shards(
        shape,
        _divide(ranks, shape.tensor_model_parallel_size, "tensor parallelism"),
        shape.num_distributed_optimizer_instances,
        shape.data_parallel_sharding_strategy,
        shape.outer_dp_sharding_strategy,
    )


def _expert_shards(shape: ModelShape, ranks: int) -> _Shards:
    tensor_ranks = shape.expert_tensor_parallel_size or shape.tensor_model_parallel_size
    # Only Megatron-FSDP v2 lets the experts have their own number of instances.
    is_v2 = shape.use_megatron_fsdp and shape.megatron_fsdp_version == 2
    return _shards(
        shape,
        _divide(ranks, tensor_ranks * shape.expert_model_parallel_size, "expert parallelism"),
        (is_v2 and shape.expert_num_distributed_optimizer_instances)
        or shape.num_distributed_optimizer_instances,
        shape.expert_data_parallel_sharding_strategy or shape.data_parallel_sharding_strategy,
        shape.expert_outer_dp_sharding_strategy or shape.outer_dp_sharding_strategy,
    )


def _shards(
    shape: ModelShape, replicas: int, instances: int, strategy: Strategy | None, outer: str
) -> _Shards:
    if not shape.use_megatron_fsdp:
        strategy = "optim" if shape.use_distributed_optimizer else "no_shard"
        outer = "no_shard"
    elif strategy is None:
        raise InputError("[model]: Megatron-FSDP needs a data_parallel_sharding_strategy")
    inner = _divide(replicas, instances, "optimizer instances")
    return _Shards(
        weights=inner if strategy == "optim_grads_params" else 1,
        gradients=inner if strategy in ("optim_grads", "optim_grads_params") else 1,
        optimizer=(1 if strategy == "no_shard" else inner) * (instances if outer == "optim" else 1),
    )


def _divide(ranks: int, groups: int, what: str) -> int:
    if ranks < 1 or ranks % groups:
        raise InputError(f"{what}: {ranks} ranks cannot be divided by {groups}")
    return ranks // groups


def _weight_size(shape: ModelShape) -> int:
    return 2 if shape.bf16 or shape.fp16 else 4


def _main_weight_size(shape: ModelShape) -> int:
    if shape.use_megatron_fsdp:
        dtype = shape.megatron_fsdp_main_params_dtype
        return BYTES.get(dtype, 4 if _is_fsdp(shape, 2) else 0)
    if _weight_size(shape) == 4:
        return 0  # the optimizer updates the weights themselves
    if shape.use_precision_aware_optimizer and shape.bf16:
        return 2  # only the half of an fp32 number that the bf16 weight lacks
    return BYTES[shape.main_params_dtype]


def _gradient_size(shape: ModelShape, release: str) -> int:
    by_default = shape.bf16 and shape.main_grads_dtype == "fp32"
    reduce_in_fp32 = (
        by_default or shape.accumulate_allreduce_grads_in_fp32
    ) and not shape.grad_reduce_in_bf16
    if not shape.use_megatron_fsdp:
        return 4 if reduce_in_fp32 else _weight_size(shape)
    if reduce_in_fp32 and not _since(release, IGNORES_FP32_REDUCE_FLAG_SINCE):
        return 4
    return BYTES.get(shape.megatron_fsdp_main_grads_dtype, _weight_size(shape))


def _is_fsdp(shape: ModelShape, version: int) -> bool:
    return shape.use_megatron_fsdp and shape.megatron_fsdp_version == version


def _since(release: str, first: tuple[int, int]) -> bool:
    return (major_and_minor(release) or first) >= first
