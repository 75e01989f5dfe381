"""Faults that upstream knows of. known_causes.toml lists them."""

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
