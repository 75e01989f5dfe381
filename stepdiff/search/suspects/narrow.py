"""The decisions of a search for causes, apart from all measuring.

A trial moves a set of changes over to the other side, and tells how much of the gap is left. As in
Zeller's delta debugging, the search keeps a set that does not close the gap and a larger one that
does, and brings them together. Each trial takes half of the suspicion that lies between them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

Moved = frozenset[int]  # changes, by their place in the list

SMALLEST_CAUSE = 0.1  # of the gap
_CLEARED = 0.03  # of its suspicion stays with a change that made no difference
_MOST_REPAIRS = 2
_MANY = 500  # suspects, as between two releases, where nearly any large mixture crashes


class Crash(NamedTuple):
    """What a failed trial's error points at."""

    offenders: Moved  # among the moved changes
    partners: Moved  # among the others, which those may need


class Narrowing:
    def __init__(
        self,
        weights: Sequence[float],
        groups: Sequence[Hashable],
        needs: Mapping[int, set[int]],
        measure: Callable[[Moved], float | None],
        diagnose: Callable[[Moved], Crash],
        enough: float,
    ) -> None:
        """A group, such as one function's edits, is split last. `measure` gives None for a trial
        that fails. The gap counts as closed when no more than `enough` of it is left."""
        self.weights = weights
        self.needs = defaultdict(set, {change: set(needed) for change, needed in needs.items()})
        self._groups, self._measure, self._diagnose, self._enough = (
            groups,
            measure,
            diagnose,
            enough,
        )
        self._all = frozenset(range(len(weights)))
        self.known: dict[Moved, float | None] = {frozenset(): 1.0, self._all: 0.0}
        self.suspects, self.closing = self._all, self._all  # the narrowest so far
        self._cleared: set[int] = set()
        self._offences: Counter[int] = Counter()
        self._caution = 0  # up with each crash, and down with each trial that runs
        self._tied: list[Moved] = []

    def left(self, moved: Moved) -> float | None:
        if moved not in self.known:
            self.known[moved] = None if self._tears(moved) else self._measure(moved)
        return self.known[moved]

    def tie(self, changes: Moved) -> None:
        """From now on, a trial with only some of these says nothing."""
        self._tied.append(changes)
        for change in changes:
            self.needs[change] |= changes - {change}
        self.known |= dict.fromkeys(filter(self._tears, self.known))
        self._cleared.clear()

    def with_needs(self, changes: Moved) -> Moved:
        return _closure(changes, self.needs, self._all)

    def _tears(self, moved: Moved) -> bool:
        return any(moved & tied and not tied <= moved for tied in self._tied)

    def causes(self, start: Moved = frozenset()) -> Iterator[Moved]:
        """All that has been found, once more with each cause. The last is the answer."""
        found = self._running(start, self._all)
        parts = [found] if found else []
        while not self._closes(found):
            closing = min((s for s in self.known if s > found and self._closes(s)), key=len)
            base, closing = self._isolate(found, closing)
            if self._level(base) - self._level(closing) < SMALLEST_CAUSE:
                break
            bare = found | (closing - base)
            grown = bare if self.left(bare) is not None else self._running(bare, closing)
            parts.append(grown - found)
            found = grown
            yield found
        for part in parts[bool(start) : -1]:  # a later one may do its work too
            if (left := self.left(found - part)) is not None and (
                left < self._level(found) + SMALLEST_CAUSE / 2
            ):
                found -= part
        yield found

    def ranked(self, changes: Moved) -> list[int]:
        return sorted(changes, key=lambda change: (-self._weight(change), change))

    def _level(self, moved: Moved) -> float:
        left = self.left(moved)
        return 1.0 if left is None else left

    def _closes(self, moved: Moved) -> bool:
        return self._level(moved) <= self._enough

    def _weight(self, change: int) -> float:
        return self.weights[change] * (_CLEARED if change in self._cleared else 1)

    def _isolate(self, base: Moved, closing: Moved) -> tuple[Moved, Moved]:
        while True:
            self.suspects, self.closing = closing - base, closing
            made = (s for s, left in self.known.items() if left is not None and base < s < closing)
            fresh = (s for s in self._splits(base, closing) if s not in self.known)
            if (trial := next(made, None) or next(fresh, None)) is None:
                return base, closing
            high, low = self._level(base), self._level(closing)
            self._caution = max(self._caution + (1 if self.left(trial) is None else -1), 0)
            if self.left(trial) is None and self.left(base) is not None:
                self._learn(trial, base)
            elif (level := self._level(trial)) <= (high + low) / 2:
                self._cleared |= closing - trial if level - low < SMALLEST_CAUSE else set()
                closing = trial
            else:  # also a crash, if what is sought is the cure for the base's own
                self._cleared |= trial - base if high - level < SMALLEST_CAUSE else set()
                base = trial

    def _splits(self, base: Moved, closing: Moved) -> Iterator[Moved]:
        """Sets between the two, the most telling first. The later ones get round crashes."""
        suspects = self.ranked(closing - base)
        needed_by = reversed_needs(self.needs)
        grouped = defaultdict(list)
        for change in suspects:
            grouped[self._groups[change]].append(change)
        whole = [frozenset(group) for group in grouped.values()]
        if len(suspects) > _MANY:
            yield from self._few_and_likely(suspects, base, closing)
        for units in (whole, [frozenset([change]) for change in suspects]):
            units.sort(key=lambda unit: (self._keeps_crashing(unit), -self._mass(unit)))
            heads = [self._head(units, base, closing, share) for share in (1 / 2, 1 / 4, 1 / 8)]
            for chosen in (*heads, *units):
                yield from (
                    trial
                    for trial in (
                        base | _closure(chosen, self.needs, closing - base),
                        closing - _closure(chosen, needed_by, closing - base),
                    )
                    if base < trial < closing
                )

    def _few_and_likely(self, suspects: list[int], base: Moved, closing: Moved) -> Iterator[Moved]:
        """Those with the most suspicion for what they need, and fewer of them after a crash."""
        own = (frozenset([change]) for change in suspects[:_MANY])
        units = [
            _closure(u, self.needs, closing - base) for u in own if not self._keeps_crashing(u)
        ]
        units.sort(key=lambda unit: -self._mass(unit) / len(unit))
        for halvings in range(min(self._caution, 4), 5):
            head = self._head(units, base, closing, 1 / 4 / 2**halvings)
            if base < base | head < closing:
                yield base | head

    def _head(self, units: list[Moved], base: Moved, closing: Moved, share: float) -> Moved:
        suspects = closing - base
        target, head, mass = share * self._mass(suspects), set[int](), 0.0
        for unit in units:
            added = _closure(unit, self.needs, suspects) - head
            if len(head) + len(added) == len(suspects):
                continue
            if head and (mass + self._mass(added) / 2 > target or self._keeps_crashing(unit)):
                break
            head |= added
            mass += self._mass(added)
        return frozenset(head)

    def _mass(self, changes: Moved) -> float:
        return sum(map(self._weight, sorted(changes)))

    def _keeps_crashing(self, unit: Moved) -> bool:
        return any(self._offences[change] > _MOST_REPAIRS for change in unit)

    def _learn(self, trial: Moved, base: Moved) -> None:
        if self._tears(trial):
            return
        offenders, partners = self._diagnose(trial)
        for change in offenders - base or trial - base:
            is_repaired = change in offenders and partners - self.needs[change]
            self.needs[change] |= partners if is_repaired else set()
            self._offences[change] += (
                1 if is_repaired else (_MOST_REPAIRS + 1) * (change in offenders)
            )

    def _running(self, moved: Moved, within: Moved) -> Moved:
        """With all that it turns out to need."""
        trial = _closure(moved, self.needs, within)
        for _ in range(_MOST_REPAIRS):
            if self.left(trial) is None:
                self._learn(trial, frozenset())
                trial = _closure(moved, self.needs, within)
        return trial


def reversed_needs(needs: Mapping[int, set[int]]) -> dict[int, set[int]]:
    """What must be undone with a change is what needs it, when it is added."""
    needed_by = defaultdict(set)
    for change, needed in needs.items():
        for other in needed:
            needed_by[other].add(change)
    return needed_by


def _closure(changes: Moved, needs: Mapping[int, set[int]], within: Moved) -> Moved:
    found, waiting = set(changes), list(changes)
    while waiting:
        more = [other for other in needs.get(waiting.pop(), ()) if other in within]
        waiting += [other for other in more if other not in found]
        found.update(more)
    return frozenset(found)
