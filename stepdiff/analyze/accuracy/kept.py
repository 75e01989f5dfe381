"""Fingerprints are too large for git, so a kept run holds what they say against each baseline."""

import gzip
import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from stepdiff.analyze.accuracy.numbers import Numbers
from stepdiff.read.fingerprints import unpacked
from stepdiff.records.site import Site
from stepdiff.records.stored import FORMAT

FILE = "numbers.json.gz"
KeptNumbers = dict[str, Numbers]  # by the folder of the baseline's `fingerprints` run


class _File(Struct):
    format: int
    against: KeptNumbers


def save_kept(against: KeptNumbers, folder: Path) -> None:
    # Python's json, as a difference can be infinite.
    text = json.dumps(msgspec.to_builtins(_File(FORMAT, against), enc_hook=_plain))
    (folder / FILE).write_bytes(gzip.compress(text.encode(), mtime=0))


def load_kept(folder: Path) -> KeptNumbers | None:
    """None for a run that still has its fingerprints."""
    if not (folder / FILE).exists():
        return None
    with unpacked(folder / FILE) as text:
        return msgspec.convert(json.loads(text), _File, dec_hook=lambda _, name: Site(name)).against


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Site) else value.item()
