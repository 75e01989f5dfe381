"""A gap between two sides, split into rows by site that add up to it."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from msgspec import Struct

from stepdiff.analyze.units import Kind
from stepdiff.records.recordings.site import Site
from stepdiff.records.recordings.trace import STAND_IN_ROWS

REMAINDER = Site("(remainder)")

CallPath = tuple[str, ...]  # outermost first
Stacks = Counter[tuple[str, CallPath]]  # what a side spends, by the site charged and the path


class Row(Struct, frozen=True, kw_only=True):
    site: Site
    a: float
    b: float
    delta: float
    noise: bool = False  # A against A differs as much
    formerly: tuple[str, ...] = ()  # the sites in A whose work it took over, counted in `a`

    @property
    def growth(self) -> float:
        """Return the figure by which suspects are ranked."""
        return self.delta


class Column(NamedTuple):
    """A column that one kind of ledger shows beside each row's change."""

    field: str
    title: str
    kind: Literal["amount", "change", "count", "code"]


class Caller(NamedTuple):
    path: CallPath  # ends with the site
    a: float
    b: float


R = TypeVar("R", bound=Row)


@dataclass(frozen=True, kw_only=True)
class Ledger(Generic[R]):
    unit: ClassVar[Kind]
    is_exact: ClassVar[bool]  # whether its rows repeat from run to run
    row_is: ClassVar[str] = "function"
    columns: ClassVar[tuple[Column, ...]]
    json_keys: ClassVar[tuple[str, ...]]

    rows: list[R]  # the largest increase first
    whole_a: float
    whole_b: float
    warnings: list[str]
    read_stacks: Callable[[], tuple[Stacks, Stacks]]

    @property
    def gap(self) -> float:
        return self.whole_b - self.whole_a

    def suspects(self, sign: float = 1) -> list[R]:
        """Return the rows that grew beyond noise, or with a negative `sign` those that shrank."""
        rows = self.rows if sign > 0 else self.rows[::-1]
        rows = sorted(rows, key=lambda row: -row.growth * sign)
        moved = (row for row in rows if row.growth * sign > 0 and not row.noise)
        return [row for row in moved if row.site not in (REMAINDER, *STAND_IN_ROWS.values())]

    def largest(self, count: int) -> list[Row]:
        """Return the rows that changed most either way, then the others as one remainder."""
        named = [row for row in self.rows if row.site != REMAINDER]
        kept = sorted(named, key=lambda row: -abs(row.delta))[:count]
        kept.sort(key=lambda row: -row.delta)
        rest = remainder(kept, self.whole_a, self.whole_b)
        return [*kept, rest] if len(kept) < len(self.rows) else [*kept]

    @cached_property
    def stacks(self) -> tuple[Stacks, Stacks]:
        return self.read_stacks()

    @cached_property
    def callers(self) -> dict[str, list[Caller]]:
        """Split each site's row by call path, with the path that moved most its way first."""
        totals: dict[str, dict[CallPath, list[float]]] = {}
        for side, stacks in enumerate(self.stacks):
            for (site, path), amount in stacks.items():
                to_site = path[: len(path) - path[::-1].index(site)] if site in path else (site,)
                totals.setdefault(site, {}).setdefault(to_site, [0, 0])[side] += amount
        falls = {row.site for row in self.rows if row.delta < 0}
        return {
            site: sorted(
                (Caller(path, a, b) for path, (a, b) in paths.items() if a or b),
                key=lambda caller: (caller.b - caller.a, caller.path),
                reverse=site not in falls,
            )
            for site, paths in totals.items()
        }

    def as_json(self) -> dict[str, Any]:
        rows = [{key: getattr(row, key) for key in self.json_keys} for row in self.rows]
        return {f"gap_{self.unit}": self.gap, "rows": rows}


def remainder(rows: Sequence[Row], whole_a: float, whole_b: float) -> Row:
    return Row(
        site=REMAINDER,
        a=whole_a - sum(row.a for row in rows),
        b=whole_b - sum(row.b for row in rows),
        delta=whole_b - whole_a - sum(row.delta for row in rows),
    )
