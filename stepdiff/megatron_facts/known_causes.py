"""Faults that upstream knows of. known_causes.toml lists them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from stepdiff.records.world import Quantity

Clue = Literal["versions", "flags", "sites"]


class KnownCause(Struct, frozen=True, forbid_unknown_fields=True):
    title: str
    url: str
    symptom: Quantity
    remedy: str
    enough: list[list[Clue]]
    versions: dict[str, tuple[str, str]] = {}
    flags: dict[str, list[str]] = {}
    sites: list[str] = []


def known_causes() -> list[KnownCause]:
    table = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(table, type=dict[str, list[KnownCause]])["cause"]


def _smallest_data_parallel_group(setting: Callable[[str], object]) -> int | None:
    def number(name: str, default: int = 1) -> int:
        value = str(setting(name))
        return int(value) if re.fullmatch(r"[1-9]\d{0,8}", value) else default

    ranks = number("world_size", number("nnodes") * number("nproc_per_node", 0))
    stage = ranks // number("pipeline_model_parallel_size")
    tensor = number("tensor_model_parallel_size")
    experts = number("expert_model_parallel_size") * number("expert_tensor_parallel_size", tensor)
    return stage // max(tensor, experts) or None


# What a cause may list among its flags, though no flag says it.
WORKED_OUT = {"smallest_data_parallel_group": _smallest_data_parallel_group}
