"""Reads from a comparison of two runs where in the source to look for the cause."""

import re
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.ledger import Ledger
from stepdiff.analyze.memory.holders import HolderRow
from stepdiff.analyze.memory.ledger import MemoryLedger
from stepdiff.records.answer import Measure

_MOST_PLACES = 8
_LEAST_ROW = 0.05  # of the gap, in an exact ledger. The others mark their noise themselves.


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
    least = _LEAST_ROW * abs(ledger.gap) if ledger.is_exact else 0
    held = _holder_rows(ledger, least)
    # Where the peak has moved, the code that was under way there is among the rows that fell.
    grew, fell = (
        [row.site for row in ledger.suspects(sign) if abs(row.growth) >= least] for sign in (1, -1)
    )
    turns = zip_longest(grew, [row.site for row in held], fell if ledger.is_exact else [])
    places = [str(s) for s in dict.fromkeys(chain(*turns)) if s and s.path][:_MOST_PLACES]
    paths = (caller.path for site in places for caller in ledger.callers.get(site, [])[:1])
    steps = chain(*zip_longest(*(path[-2::-1] for path in paths)))  # the nearest callers first
    callers = [site for site in dict.fromkeys(steps) if site and not site.startswith("torch/")]
    return Clues(_names_on_paths(held), places, callers, texts)


def _holder_rows(ledger: Ledger, least: float) -> list[HolderRow]:
    """Return the paths that hold more. Those that only took over from another come last."""
    rows = (ledger.holders or []) if isinstance(ledger, MemoryLedger) else []
    grown = [row for row in rows if row.is_path and row.delta_bytes > least]
    return sorted(grown, key=lambda row: -row.new_bytes)[:_MOST_PLACES]


def _names_on_paths(rows: Sequence[HolderRow]) -> list[str]:
    """Return the last name on each path, and then the names before those.

    What autograd saves has no name in the source.
    """
    own = (row.path for row in rows if not row.path.startswith("autograd."))
    paths = [re.findall(r"[A-Za-z_]\w+", path)[::-1] for path in own]
    return list(
        dict.fromkeys(name for at in (0, 1) for path in paths for name in path[at : at + 1])
    )
