"""How diagnosis.py scores an answer. docs/diagnosis.md states the same rules in words."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from stepdiff.analyze.comparison import Comparison

PeerRow = tuple[str, float, float]  # TraceDiff's name, and its total durations in A and in B
_LINE = re.compile(r"\(\d+\): ")


class Answer(Struct):
    """What stepdiff says of one pair."""

    verdict: str
    change: float  # 0.1 is 10% more
    interval: tuple[float, float] | None  # 95%, of the change
    suspects: list[str]  # the likeliest first

    @property
    def regressed(self) -> bool:
        return self.verdict in ("slower", "higher")

    @property
    def differs(self) -> bool:
        return self.verdict not in ("same", "unsure")


class PeerRanks(Struct):
    as_printed: int | None
    by_added_time: int | None
    by_ratio: int | None


class Score(Struct):
    plant: str
    quantity: str
    site: str
    rank: int | None  # None if it is no suspect at all
    planted: Answer
    unchanged: Answer  # A against A
    peer: PeerRanks | None  # it reads no snapshots


def answer_of(comparison: Comparison, quantity: str) -> Answer:
    asked = comparison.ask(quantity)
    assert asked.direction and asked.ledger
    up, down = ("slower", "faster") if quantity == "time" else ("higher", "lower")
    verdict = {"up": up, "down": down, "none": "same", "unsure": "unsure"}[asked.direction]
    suspects = [str(row.site) for row in asked.ledger.suspects()]
    return Answer(verdict, float(asked.change), asked.interval, suspects)


def rank_in(sites: Sequence[str], site: str) -> int | None:
    return sites.index(site) + 1 if site in sites else None


def peer_ranks(rows: Iterable[PeerRow], site: str) -> PeerRanks:
    """The table as it comes, and twice with help. A name holds the function's line, so a patch
    splits the row of each function below it: the help joins them, and drops all but Megatron."""
    named = [(_LINE.sub(":", name), a, b) for name, a, b in rows]
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for name, a, b in named:
        if name.startswith("megatron/"):
            before[name] += a
            after[name] += b
    joined = [(name, before[name], after[name]) for name in before]

    def rank(table: list[PeerRow], growth: Callable[[float, float], float]) -> int | None:
        grown = [(growth(a, b), name) for name, a, b in table if b > a]
        # The planted function wins its ties.
        grown.sort(key=lambda row: (-row[0], row[1] != site))
        return rank_in([name for _, name in grown], site)

    return PeerRanks(
        as_printed=rank(named, lambda a, b: b - a),
        by_added_time=rank(joined, lambda a, b: b - a),
        by_ratio=rank(joined, lambda a, b: b / max(a, 1)),
    )


def totals(scores: Sequence[Score]) -> dict[str, tuple[str, str]]:
    """For each line of the summary, "n of m" for time and for memory."""

    def count(holds: Callable[[Score], object]) -> tuple[str, str]:
        time, memory = (
            f"{sum(bool(holds(score)) for score in some)} of {len(some)}"
            for some in ([s for s in scores if s.quantity == q] for q in ("time", "memory"))
        )
        return time, memory

    def peer(order: str, places: int) -> tuple[str, str]:
        return count(lambda s: s.peer and _within(getattr(s.peer, order), places))[0], "cannot"

    lines = {
        "the regression is reported": count(lambda s: s.planted.regressed),
        "the planted function is first": count(lambda s: _within(s.rank, 1)),
        "both of these": count(lambda s: s.planted.regressed and _within(s.rank, 1)),
        "it is in the first three": count(lambda s: _within(s.rank, 3)),
        "false alarms, A against A": count(lambda s: s.unchanged.differs),
    }
    for order in PeerRanks.__struct_fields__:
        lines[f"HTA {order.replace('_', ' ')}: first"] = peer(order, 1)
        lines[f"HTA {order.replace('_', ' ')}: in the first three"] = peer(order, 3)
    return lines


def _within(rank: int | None, places: int) -> bool:
    return rank is not None and rank <= places
