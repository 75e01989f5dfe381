"""Merges the warnings of many runs, so that each kind is told once."""

import re
from collections import defaultdict
from collections.abc import Iterable

from stepdiff.records.run import Run

_COUNT = re.compile(r"(?<!\S)(\d+)(?!\S)")

Kind = tuple[str, ...]  # a warning's words, without its counts


def warnings_by_kind(runs: Iterable[Run]) -> dict[Kind, str]:
    """Return one warning of each kind, from the longest runs that have it.

    Counts that differ between those runs become a range, as in "3 to 5 of 20 steps".
    """
    found: dict[Kind, list[tuple[int, list[str]]]] = defaultdict(list)
    for run in runs:
        for warning in run.warnings:
            parts = _COUNT.split(warning)
            found[tuple(parts[::2])].append((run.steps, parts[1::2]))
    merged = {}
    for kind, each in found.items():
        longest = max(steps for steps, _ in each)
        columns = zip(*(counts for steps, counts in each if steps == longest), strict=True)
        counts = [*map(_range, columns), ""]
        merged[kind] = "".join(words + count for words, count in zip(kind, counts, strict=True))
    return merged


def _range(counts: tuple[str, ...]) -> str:
    low, high = min(counts, key=int), max(counts, key=int)
    return low if low == high else f"{low} to {high}"
