"""Shrinks a Megatron-LM command line to what a CPU trains in a fraction of a second a step.

The structure and the parallel layout stay, so that the same code runs, on small tensors.
"""

import math
import re
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.megatron_facts import cpu_flags
from stepdiff.megatron_facts.parallel_layout import Flags, Layout, layout_of, size_in
from stepdiff.megatron_facts.variables import CONNECTIONS, FSDP_FLAGS
from stepdiff.records.launch import Value

CHANNELS = 16  # of an attention head
TOKENS = 32  # of a sequence
BUCKET_ELEMENTS, BUCKET_ELEMENTS_A_RANK = 40_000_000, 1_000_000  # the default is the larger
FSDP_QUEUE_ELEMENTS = 1_000_000_000
FSDP_QUEUE_VARIABLE = "STEPDIFF_FSDP_QUEUE_LIMIT"  # the probe reads it; Megatron has no such flag
_WIDTHS = (
    *("ffn-hidden-size", "moe-ffn-hidden-size", "moe-shared-expert-intermediate-size"),
    *("moe-latent-size", "q-lora-rank", "kv-lora-rank"),
)
_SIZES, _BUCKETS, _LAYOUT = "sizes", "buckets, in proportion to a layer", "layout"


class Change(Struct, frozen=True):
    reason: str
    flag: str  # without its dashes
    old: Value | None  # None if it was not given
    new: Value | None  # None if it is dropped


class Shrunk:
    """A command line's flags, and how they came to differ from the ones it began with."""

    def __init__(self, flags: Flags) -> None:
        self.before = flags
        self.flags = dict(flags)
        self.env: dict[str, str] = {}
        self._reasons: dict[str, str] = {}

    @property
    def changes(self) -> list[Change]:
        return [
            Change(reason, flag, self.before.get(flag), self.flags.get(flag))
            for flag, reason in self._reasons.items()
            if self.before.get(flag) != self.flags.get(flag)
        ]

    def give(self, reason: str, flag: str, value: Value | int) -> None:
        self.flags[flag] = value if isinstance(value, bool | list) else str(value)
        self._reasons[flag] = reason

    def drop(self, reason: str, names: re.Pattern[str]) -> None:
        for flag in list(filter(names.fullmatch, self.flags)):
            del self.flags[flag]
            self._reasons[flag] = reason

    def cap(self, flag: str, most: int, default: int = 0, reason: str = _SIZES) -> None:
        if size_in(self.flags, flag, default) > most:
            self.give(reason, flag, most)

    def has(self, names: re.Pattern[str]) -> bool:
        return any(names.fullmatch(flag) and value != "1" for flag, value in self.flags.items())


def shrink(flags: Flags, env: Mapping[str, str], ranks: int) -> Shrunk:
    """Shrink flags for rank 0 of `ranks`. Raise UnknownSize if they lack the model's size."""
    small, layout = Shrunk(flags), layout_of(flags)
    _shrink_depth(small, layout)
    _shrink_width(small, layout)
    _shrink_experts(small, layout)
    _shrink_batch(small, layout, ranks)
    _shrink_buckets(small, layout.data(ranks) * layout.context)
    for reason, dropped, given in (cpu_flags.GPU, cpu_flags.DATA, cpu_flags.SCHEDULE):
        small.drop(reason, dropped)
        for flag, value in given.items():
            small.give(reason, flag, value)
    small.cap("context-parallel-size", 1, reason=cpu_flags.GPU.reason)
    if flags.get("moe-token-dispatcher-type") == "flex":
        small.give(cpu_flags.GPU.reason, "moe-token-dispatcher-type", "alltoall")
    if "fp16" in flags and "loss-scale" not in flags:  # from 2**32, the first steps are all skipped
        small.give(cpu_flags.SCHEDULE.reason, "initial-loss-scale", 128)
    # Megatron demands it on GPUs before Blackwell, and takes the CPU for one.
    if layout.tensor * layout.context > 1 and CONNECTIONS not in env and not _has_fsdp(flags):
        small.env[CONNECTIONS] = "1"
    return small


def on_two_ranks(small_flags: Flags) -> Shrunk:
    """Fit the flags to two ranks, which allow one parallelism: pipeline, tensor, or else expert."""
    pair, was = Shrunk(small_flags), layout_of(small_flags)
    pair.drop(_LAYOUT, cpu_flags.BY_STAGE)
    pair.drop(_LAYOUT, cpu_flags.NEEDS_MORE_THAN_TWO_RANKS)
    can_split = {
        "pipeline": was.pipeline > 1 and size_in(small_flags, "num-layers") % 2 == 0,
        "tensor": was.tensor % 2 == 0,
        "expert": was.expert % 2 == 0,
    }
    chosen = next((kind for kind, can in can_split.items() if can), None)
    for kind in can_split:
        pair.cap(f"{kind}-model-parallel-size", 2 if kind == chosen else 1, reason=_LAYOUT)
    samples = size_in(small_flags, "micro-batch-size") * layout_of(pair.flags).data(2)
    pair.give(_SIZES, "global-batch-size", 2 * samples)
    # One generator serves for the CPU's and the GPU's, so any other draw would move the masks.
    for flag in ("attention-dropout", "hidden-dropout"):
        if not re.fullmatch(r"0(\.0*)?", str(small_flags.get(flag))):
            pair.give("dropout, whose masks differ between versions on a CPU", flag, 0)
    return pair


def _shrink_depth(small: Shrunk, layout: Layout) -> None:
    layers = size_in(small.flags, "num-layers")
    if small.has(cpu_flags.BY_LAYER) or small.has(cpu_flags.BY_STAGE):
        return
    stages = layout.pipeline * size_in(small.flags, "num-virtual-stages-per-pipeline-rank", 1)
    if in_virtual_stage := size_in(small.flags, "num-layers-per-virtual-pipeline-stage", 0):
        stages = max(1, layers // in_virtual_stage)
    in_stage = min(4, math.ceil(8 / stages))
    small.cap("num-layers", stages * in_stage)
    small.cap("num-layers-per-virtual-pipeline-stage", in_stage)
    small.cap("recompute-num-layers", in_stage)


def _shrink_width(small: Shrunk, layout: Layout) -> None:
    """Keep two heads a tensor-parallel rank, and at least four. Other widths keep their ratio."""
    groups = max(2, layout.tensor)
    hidden, was_hidden = 2 * groups * CHANNELS, size_in(small.flags, "hidden-size")
    if was_hidden <= hidden:
        return
    small.give(_SIZES, "hidden-size", hidden)
    small.give(_SIZES, "num-attention-heads", 2 * groups)
    if (was_groups := size_in(small.flags, "num-query-groups", 0)) > 1:
        small.give(_SIZES, "num-query-groups", math.gcd(was_groups, groups))
    small.cap("kv-channels", CHANNELS)
    if "multi-latent-attention" in small.flags:
        small.cap("qk-head-dim", CHANNELS, default=128)
        small.cap("v-head-dim", CHANNELS, default=128)
        small.cap("qk-pos-emb-head-dim", CHANNELS // 2, default=64)
    unit = 8 * math.lcm(layout.tensor, layout.expert_tensor)
    for flag in _WIDTHS:
        small.cap(flag, _rounded_up(size_in(small.flags, flag, 0) * hidden / was_hidden, unit))


def _shrink_experts(small: Shrunk, layout: Layout) -> None:
    """Keep two experts on each rank, and enough for the router to choose within each group."""
    chosen = size_in(small.flags, "moe-router-topk", 2)
    groups = size_in(small.flags, "moe-router-num-groups", 1)
    for_groups = groups * math.ceil(chosen / size_in(small.flags, "moe-router-group-topk", groups))
    fewest = max(8, 2 * layout.expert, 2 * chosen, for_groups)
    small.cap("num-experts", _rounded_up(fewest, math.lcm(layout.expert, groups)))


def _shrink_batch(small: Shrunk, layout: Layout, ranks: int) -> None:
    """Keep two microbatches, so that gradients still accumulate, or enough to fill a pipeline.

    A pipeline takes one for each stage, on which only the interleaved schedule insists.
    """
    samples = size_in(small.flags, "micro-batch-size") * layout.data(ranks)
    microbatches = max(1, size_in(small.flags, "global-batch-size", samples) // samples)
    group = size_in(small.flags, "microbatch-group-size-per-virtual-pipeline-stage", 1)
    in_flight = layout.pipeline if small.has(cpu_flags.INTERLEAVED) else min(layout.pipeline, 8)
    microbatches = min(microbatches, max(2, in_flight, group))
    small.cap("micro-batch-size", 2)
    replicas = replace(layout, context=1).data(ranks)  # context parallelism needs a GPU
    samples = size_in(small.flags, "micro-batch-size") * replicas
    small.give(_SIZES, "global-batch-size", microbatches * samples)
    tokens = _rounded_up(TOKENS, layout.tensor)
    small.cap("seq-length", tokens)
    small.cap("max-position-embeddings", tokens)


def _shrink_buckets(small: Shrunk, replicas: int) -> None:
    """Shrink the buckets too. If the whole model fitted in one, nothing would overlap or queue."""
    ratio = (size_in(small.flags, "hidden-size") / size_in(small.before, "hidden-size")) ** 2
    has_buckets = "overlap-grad-reduce" in small.flags or _has_fsdp(small.flags)
    if ratio == 1 or not has_buckets:
        return
    usual = max(BUCKET_ELEMENTS, BUCKET_ELEMENTS_A_RANK * replicas)
    defaults = {
        "ddp-bucket-size": 0 if "ddp-num-buckets" in small.flags else usual,
        "suggested-communication-unit-size": 0,
    }
    for flag, default in defaults.items():
        small.cap(flag, math.ceil(size_in(small.flags, flag, default) * ratio), default, _BUCKETS)
    if (
        "use-megatron-fsdp" in small.flags
        and "suggested-communication-unit-size" not in small.flags
    ):
        small.env[FSDP_QUEUE_VARIABLE] = str(math.ceil(FSDP_QUEUE_ELEMENTS * ratio))


def _has_fsdp(flags: Flags) -> bool:
    return not FSDP_FLAGS.isdisjoint(flags)


def _rounded_up(size: float, unit: int) -> int:
    return math.ceil(size / unit) * unit
