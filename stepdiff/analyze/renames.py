"""Finds work that only changed its name: a function that was renamed, moved, split or merged."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from stepdiff.analyze.ledger import Stacks
from stepdiff.records.recordings.site import Site

MOST_PARTS = 5  # a split or merge of more functions is a rewrite, and nothing is matched
# With more functions than this both gone and new, some would match by chance.
MOST_REPLACED, LEAST_SHARE_THEN = 50, 0.01

Amounts = dict[str, float]


class Move(NamedTuple):
    old: str
    new: str
    amount: float  # the part of A's row for `old` that belongs in the row for `new`
    is_whole: bool  # one function for another, so its calls go with it


def moves(a: Stacks, b: Stacks, alike: float, calls: Mapping[str, float] = {}) -> list[Move]:
    """Functions that only one side has are matched under the nearest caller that both have.

    Amounts within the fraction `alike` count as equal. `calls` has those functions' calls.
    """
    before, after = _own(a), _own(b)
    names_a, names_b = ({name for _, path in side for name in path} for side in (a, b))
    gone, new = _under_shared_callers(a, names_b), _under_shared_callers(b, names_a)
    found: list[Move] = []
    for caller in sorted(gone.keys() | new.keys()):
        left, came = gone[caller], new[caller]
        found += _one_for_one(left, came, alike, calls)
        lost = before[caller] - after[caller]
        if lost > alike * before[caller]:
            left[caller] = lost
        elif -lost > alike * after[caller]:
            came[caller] = -lost
        if 1 in (len(left), len(came)) and 1 < len(left) + len(came) <= MOST_PARTS + 1:
            found += _shared_out(left, came)
    if min(len(names_a - names_b), len(names_b - names_a)) <= MOST_REPLACED:
        return found
    return [
        move
        for move in found
        if Site(move.old).function == Site(move.new).function
        and move.amount >= LEAST_SHARE_THEN * before.total()
    ]


def formerly(moved: list[Move], site: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(move.old for move in moved if move.new == site))


def _own(stacks: Stacks) -> Counter[str]:
    totals: Counter[str] = Counter()
    for (site, _), amount in stacks.items():
        totals[site] += amount
    return totals


def _under_shared_callers(stacks: Stacks, elsewhere: set[str]) -> dict[str, Amounts]:
    found: dict[str, Amounts] = defaultdict(dict)
    for (site, path), amount in stacks.items():
        if amount > 0 and site not in elsewhere and site in path and Site(site).is_code:
            callers = reversed(path[: path.index(site)])
            caller = next((name for name in callers if name in elsewhere), "")
            found[caller][site] = found[caller].get(site, 0) + amount
    return found


def _one_for_one(
    left: Amounts, came: Amounts, alike: float, calls: Mapping[str, float]
) -> Iterator[Move]:
    """Pair functions by name and then by size, and remove each pair from `left` and `came`."""

    def distance(old: str, new: str) -> float:
        apart = abs(left[old] - came[new]) / max(left[old], came[new])
        if Site(old).function == Site(new).function and not old.endswith((">", "__")):
            return apart - 1
        return apart if calls.get(old) == calls.get(new) else 1

    for apart, old, new in sorted((distance(old, new), old, new) for old in left for new in came):
        if apart <= alike and old in left and new in came:
            del came[new]
            yield Move(old, new, left.pop(old), is_whole=True)


def _shared_out(left: Amounts, came: Amounts) -> list[Move]:
    """Share out a split or a merge. Work that was really dropped or added keeps its own row."""
    whole = max(sum(left.values()), sum(came.values()))
    return [
        Move(old, new, left[old] * came[new] / whole, is_whole=False)
        for old in left
        for new in came
    ]
