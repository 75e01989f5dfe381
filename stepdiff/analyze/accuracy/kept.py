"""Keeps a run's verdicts in place of its fingerprints, which are too large for git.

Such a verdict cannot be reached again, so it is stored with the rules that it was reached by. Under
other rules it keeps its figures, and claims only what those figures still show.
"""

import gzip
import json
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from stepdiff.analyze.accuracy.completeness import ends_early
from stepdiff.analyze.accuracy.judgement import AGREES_WITHIN, DIFFERS_ADRIFT_BEYOND, DIFFERS_BEYOND
from stepdiff.analyze.accuracy.numbers import Numbers
from stepdiff.read.fingerprints import unpacked
from stepdiff.records.recordings.site import Site
from stepdiff.records.stored import FORMAT

FILE = "numbers.json.gz"
REVISION = 2  # raise it with any change by which the same fingerprints may get another verdict
RULES = f"{REVISION}: {AGREES_WITHIN}, {DIFFERS_BEYOND}, {DIFFERS_ADRIFT_BEYOND} times the floor"
KeptNumbers = dict[str, Numbers]  # by the folder of the baseline's `fingerprints` run


class _File(Struct):
    format: int
    against: KeptNumbers
    rules: str = ""


def save_kept(against: KeptNumbers, folder: Path) -> None:
    # Python's json is used since a difference can be infinite, which msgspec writes as null.
    text = json.dumps(msgspec.to_builtins(_File(FORMAT, against, RULES), enc_hook=_plain))
    (folder / FILE).write_bytes(gzip.compress(text.encode(), mtime=0))


def load_kept(folder: Path) -> KeptNumbers | None:
    """Return the run's verdicts, or None if it still has its fingerprints."""
    if not (folder / FILE).exists():
        return None
    with unpacked(folder / FILE) as text:
        file = msgspec.convert(json.loads(text), _File, dec_hook=lambda _, name: Site(name))
    if file.rules == RULES:
        return file.against
    return {name: _under_todays_rules(numbers) for name, numbers in file.against.items()}


def _under_todays_rules(numbers: Numbers) -> Numbers:
    if not (numbers.is_to_the_end or numbers.not_compared):
        numbers = numbers.lacking(ends_early(numbers.steps))
    if numbers.doubt or (numbers.suspect and _still_differs(numbers)):
        return numbers
    return replace(numbers, doubt="other rules")


def _still_differs(numbers: Numbers) -> bool:
    """Return whether the ledger shows a result that differs, and that no renaming explains."""
    assert numbers.suspect
    phase = numbers.suspect.gap.phase
    if not numbers.suspect.is_beyond_doubt:
        return False
    if phase in ("reduction", "update"):  # all before it agreed, so the modules were matched well
        return True
    if any(numbers.only_in):
        return False
    off = {(row.phase, row.module) for row in numbers.ledger if row.times_floor > AGREES_WITHIN}
    trains_otherwise = any(phase in ("reduction", "update") for phase, _ in off)
    return ("forward", "") in off or (trains_otherwise and phase != "weights")


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Site) else value.item()
