"""How Megatron-LM's flags lay a model out over ranks."""

import math
import re
from collections.abc import Mapping

from msgspec import Struct

from stepdiff.records.launch import Value

Flags = Mapping[str, Value]  # by name, without the dashes


class UnknownSize(Exception):
    """A flag that is missing, or whose value is no number."""


class Layout(Struct, frozen=True):
    tensor: int
    pipeline: int
    context: int
    expert: int
    expert_tensor: int

    @property
    def fewest_ranks(self) -> int:
        """The fewest ranks for this layout. Attention and experts each divide a stage's ranks."""
        stage = math.lcm(self.tensor * self.context, self.expert * self.expert_tensor)
        return stage * self.pipeline

    def data(self, ranks: int) -> int:
        return max(1, ranks // (self.tensor * self.pipeline * self.context))


def layout_of(flags: Flags) -> Layout:
    tensor = size_in(flags, "tensor-model-parallel-size", 1)
    return Layout(
        tensor=tensor,
        pipeline=size_in(flags, "pipeline-model-parallel-size", 1),
        context=size_in(flags, "context-parallel-size", 1),
        expert=size_in(flags, "expert-model-parallel-size", 1),
        expert_tensor=size_in(flags, "expert-tensor-parallel-size", tensor),
    )


def size_in(flags: Flags, name: str, default: int | None = None) -> int:
    if name not in flags and default is not None:
        return default
    value = str(flags.get(name))
    if not re.fullmatch(r"[0-9]{1,15}", value) or not (int(value) or default == 0):
        raise UnknownSize(f"--{name}")
    return int(value)
