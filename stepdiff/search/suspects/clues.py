"""Reads from a comparison of two runs where in the source to look for the cause."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.ledger import Ledger
from stepdiff.analyze.memory.ledger import MemoryLedger
from stepdiff.records.answer import Measure

_TELLING_ROWS = 5


class Clues(NamedTuple):
    """Each kind has its best clue first."""

    holders: Sequence[str] = ()  # attributes and variables that keep more memory alive
    places: Sequence[str] = ()  # the sites where the difference shows
    callers: Sequence[str] = ()  # of those sites
    texts: Sequence[str] = ()  # the names of settings that differ, and an error's message


def clues_in(on: Measure, comparison: Comparison, ledger: Ledger | None) -> Clues:
    settings = (row.name for row in comparison.config or () if row.origin != "version")
    texts = [name.rpartition(".")[2].replace("-", "_") for name in settings]
    texts += [run.error for run in comparison.b.runs]
    if not ledger:
        blamed = [site.removesuffix(":<module>") for site in comparison.ask(on).blamed()]
        return Clues(places=blamed[:1], callers=blamed[1:], texts=texts)
    places = [str(row.site) for row in ledger.suspects() if row.site.path][:_TELLING_ROWS]
    paths = (caller.path for site in places for caller in ledger.callers.get(site, [])[:1])
    callers = [site for path in paths for site in path[-2::-1] if not site.startswith("torch/")]
    return Clues(_holders(ledger), places, list(dict.fromkeys(callers)), texts)


def _holders(ledger: Ledger) -> list[str]:
    """Return the last name on each path that holds more, and then the names before those."""
    rows = (ledger.holders or []) if isinstance(ledger, MemoryLedger) else []
    grown = [row for row in rows if row.is_path and row.delta_bytes > 0]
    grown.sort(key=lambda row: -row.new_bytes)  # a path that was only renamed has none
    paths = [re.findall(r"[A-Za-z_]\w+", row.path)[::-1] for row in grown[:_TELLING_ROWS]]
    return list(
        dict.fromkeys(name for at in (0, 1) for path in paths for name in path[at : at + 1])
    )
