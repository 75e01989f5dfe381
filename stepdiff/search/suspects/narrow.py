"""Chooses the trials that narrow many changes down to a few causes. It measures nothing itself.

A trial moves a set of changes over to the other side, and tells how much of the gap is left. As in
Zeller's delta debugging, the search keeps a `base` that does not close the gap and a larger set,
`closing`, that does, and brings the two together. The suspects come in order, the likeliest first.
It takes prefixes of them that double in length until one helps, and then halves that prefix.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, Protocol

Moved = frozenset[int]  # changes, by their place in the list

SMALLEST_CAUSE = 0.1  # of the gap
_CLEAR_HELP = (
    0.15  # of the gap must go, beyond the noise, for a prefix to be halved, and not doubled
)
_MOST_REPAIRS = 2  # of a change that crashes, before it is left to the last
_FEW_NEEDS = 32  # changes. A suspect that needs more waits until the prefixes are as long.


class Crash(NamedTuple):
    """What a failed trial's error points at."""

    offenders: Moved = frozenset()  # among the moved changes
    partners: Moved = frozenset()  # among the others, which the offenders may need


class Mixtures(Protocol):
    """Makes, reads and runs mixtures of the two sides."""

    @property
    def width(self) -> int:
        """How many run at once."""

    def completed(self, moved: Moved, within: Moved) -> Moved:
        """Return `moved` with those changes of `within` that reading shows it to need."""

    def stripped(self, moved: Moved, keeping: Moved) -> Moved:
        """Return `moved` without those changes that need others, but with all of `keeping`."""

    def left(self, mixtures: Sequence[Moved]) -> list[float | None]:
        """Return the share of the gap that each leaves, or None for one that cannot tell."""

    def crash(self, moved: Moved) -> Crash: ...


class Narrowing:
    def __init__(self, order: Sequence[Moved], mixtures: Mixtures, enough: float) -> None:
        """`order` holds every change, in small sets that are split last, such as one function's.

        The gap counts as closed when no more than `enough` of it is left.
        """
        self.order = order
        self._mixtures, self._enough = mixtures, enough
        self._all: Moved = frozenset().union(*order)
        self.known: dict[Moved, float | None] = {frozenset(): 1.0, self._all: 0.0}
        self.causes: list[Moved] = []
        self.suspects, self.closing = self._all, self._all  # the narrowest so far
        self._cleared: set[int] = set()  # changes that made no difference in some trial
        self._needs: dict[int, set[int]] = defaultdict(set)  # as crashes have shown
        self._crashes: Counter[int] = Counter()

    @property
    def found(self) -> Moved:
        return frozenset().union(*self.causes)

    def find_causes(self, start: Moved = frozenset()) -> Iterator[Moved]:
        """Yield the changes found so far, each time a cause is added. Then `found` is the answer.

        `start` is taken as the first cause without a trial.
        """
        self.causes = [self._made_to_run(start, self._all)] if start else []
        while not self._closes(found := self.found):
            closing = min((s for s in self.known if s > found and self._closes(s)), key=len)
            base, closing = self._isolate(found, closing)
            if self.level(base) - self.level(closing) < SMALLEST_CAUSE:
                break
            new = self._made_to_run(found | (closing - base), closing) - found
            # What cures a cause's crash is a part of that cause, and no further one.
            self.causes.append(new | self.causes.pop() if self.known[found] is None else new)
            if self.left(self.found) is None:  # what it needs may be among those put last
                self._cleared.clear()
                self._crashes.clear()
            yield self.found
        for cause in self.causes[bool(start) : -1]:  # a later cause may do its work too
            whole, rest = self.level(self.found), self.left(self.found - cause)
            if rest is not None and rest < whole + SMALLEST_CAUSE / 2:
                self.causes.remove(cause)

    def has_a_lead(self, most_trials: int) -> bool:
        """Return whether about this many trials narrow down where the next cause lies."""
        last = len(self.known) + most_trials
        _, closing = self._isolate(
            self.found, self._all, lambda: self.closing != self._all or len(self.known) >= last
        )
        return closing != self._all or len(self.known) < last

    def left(self, moved: Moved) -> float | None:
        self._try([moved])
        return self.known[moved]

    def level(self, moved: Moved) -> float:
        """Return the share of the gap that is left, where a trial that fails leaves all of it."""
        left = self.left(moved)
        return 1.0 if left is None else left

    def ranked(self, changes: Moved) -> list[int]:
        return [change for unit in self._units(changes) for change in sorted(unit)]

    def _closes(self, moved: Moved) -> bool:
        return self.level(moved) <= self._enough

    def _try(self, trials: Sequence[Moved]) -> None:
        if new := [trial for trial in trials if trial not in self.known]:
            self.known.update(zip(new, self._mixtures.left(new), strict=True))

    def _isolate(
        self, base: Moved, closing: Moved, is_done: Callable[[], bool] = lambda: False
    ) -> tuple[Moved, Moved]:
        """Bring `base` and `closing` together, until no trial between them is left to make."""
        prefix = 1
        while True:
            base, closing = self._tightened(base, closing)
            self.suspects, self.closing = closing - base, closing
            if self.known[base] is not None:  # it runs, whatever a crash said that it needs
                for change in base & self._needs.keys():
                    del self._needs[change]
            fresh = _new(self._splits(base, closing, prefix), self.known)
            if is_done() or not (trials := list(islice(fresh, self._mixtures.width))):
                return base, closing
            self._try(trials)
            is_curing = self.known[base] is None
            crashed = [trial for trial in trials if self.known[trial] is None and not is_curing]
            for trial in crashed:
                if not any(smaller < trial for smaller in crashed):
                    self._learn(trial, base, closing)
                    self._try_all_but(trial - base, base, closing)
            prefix = max(prefix // 2, 1) if crashed else prefix * 2 ** len(trials)

    def _try_all_but(self, changes: Moved, base: Moved, closing: Moved) -> None:
        """Try `closing` without those of the changes that keep crashing.

        If the gap is then there, the cause is among them, and the rest need not be cleared first.
        """
        stuck = frozenset(filter(self._keeps_crashing, changes))
        trial = self._mixtures.stripped(closing - stuck, base)
        if stuck and base < trial < closing and trial not in self.known:
            (left,) = self._mixtures.left([trial])
            if left is not None and left > (self.level(base) + self.level(closing)) / 2:
                self.known[trial] = left

    def _tightened(self, base: Moved, closing: Moved) -> tuple[Moved, Moved]:
        """Move the two bounds inwards by the trials that have been made between them."""
        while True:
            # If the base itself crashes, the search is for its cure, and a crash tells "not here".
            made = (s for s in self.known if self.known[base] is None or self.known[s] is not None)
            trial = min((s for s in made if base < s < closing), key=len, default=None)
            if trial is None:
                return base, closing
            high, level, low = self.level(base), self.level(trial), self.level(closing)
            is_a_lead = closing == self._all and high - level >= _CLEAR_HELP + self._enough
            if level <= (high + low) / 2 or is_a_lead:
                if level - low < SMALLEST_CAUSE:
                    self._cleared |= closing - trial
                closing = trial
            else:
                if high - level < SMALLEST_CAUSE:
                    self._cleared |= trial - base
                base = trial

    def _splits(self, base: Moved, closing: Moved, prefix: int) -> Iterator[Moved]:
        """Yield sets between the bounds, the most telling first. Later ones get round crashes."""
        whole = self._units(closing - base)
        singles = [frozenset([change]) for unit in whole for change in sorted(unit)]
        width = self._mixtures.width
        for units in (whole, singles):
            sizes = [-(-len(units) * cut // (width + 1)) for cut in range(1, width + 1)]
            if closing == self._all:
                sizes = [min(prefix * (2 * 2**at - 1), size) for at, size in enumerate(sizes)]
            while sizes[-1] > 1:
                sizes.append(min(sizes) // 2)
            trials = (self._prefix(units, size, base, closing) for size in sizes if size)
            yield from (trial for trial in trials if base < trial < closing)
            for unit in units:
                trial = self._with_needs(base | unit, closing)
                if base < trial < closing:
                    yield trial
        for unit in singles:  # the last resort, for changes that run only with most of the others
            if base < (trial := self._mixtures.stripped(closing - unit, base)) < closing:
                yield trial

    def _prefix(self, units: list[Moved], size: int, base: Moved, closing: Moved) -> Moved:
        """Return the base with the first `size` units that can be had, and all that they need."""
        chosen: list[Moved] = []
        for unit in units:
            needed = self._with_needs(unit, closing) - base
            is_small = len(needed - unit) <= max(size, _FEW_NEEDS)
            is_part = len(base) + len(needed) < len(closing)
            if is_small and is_part and not any(map(self._keeps_crashing, needed)):
                chosen.append(needed)
                if len(chosen) == size:
                    break
        return self._with_needs(base.union(*chosen), closing)

    def _units(self, changes: Moved) -> list[Moved]:
        """Return the changes in order. Those that were cleared or that keep crashing come last."""
        piles: list[list[Moved]] = [[], [], []]
        for unit in filter(None, (unit & changes for unit in self.order)):
            crashing = frozenset(filter(self._keeps_crashing, unit))
            parts = unit - crashing - self._cleared, (unit - crashing) & self._cleared, crashing
            for pile, part in zip(piles, parts, strict=True):
                pile.append(part)
        return [unit for pile in piles for unit in pile if unit]

    def _with_needs(self, moved: Moved, within: Moved) -> Moved:
        while True:
            moved = self._mixtures.completed(moved, within)
            learnt = (self._needs[change] for change in moved & self._needs.keys())
            if not (lacking := frozenset().union(*learnt) & within - moved):
                return moved
            moved |= lacking

    def _keeps_crashing(self, change: int) -> bool:
        return self._crashes[change] > _MOST_REPAIRS

    def _learn(self, trial: Moved, base: Moved, closing: Moved) -> None:
        """Give a crash's offenders the partners that it points at, or else put them last."""
        offenders, partners = self._mixtures.crash(trial)
        for change in offenders - base:
            is_repaired = (partners & closing) - self._needs[change]
            self._needs[change] |= partners
            self._crashes[change] += 1 if is_repaired else _MOST_REPAIRS + 1
        head = self._units(trial - base)[0]
        if offenders - base or self._with_needs(base | head, closing) != trial:
            return
        # The error points at nothing, but the trial had only this one unit in it.
        if len(head) == 1:
            self._crashes[min(head)] = _MOST_REPAIRS + 1
        self.order = [
            part
            for unit in self.order
            for part in ([frozenset([one]) for one in sorted(unit)] if unit & head else [unit])
        ]

    def _made_to_run(self, moved: Moved, within: Moved) -> Moved:
        """Return `moved` with what reading and a few crashes show it to need."""
        trial = self._mixtures.completed(moved, within)
        for _ in range(_MOST_REPAIRS):
            if self.left(trial) is None:
                self._learn(trial, frozenset(), within)
                trial = self._with_needs(moved, within)
        return trial


def _new(trials: Iterable[Moved], known: Iterable[Moved]) -> Iterator[Moved]:
    seen = set(known)
    for trial in trials:
        if trial not in seen:
            seen.add(trial)
            yield trial
