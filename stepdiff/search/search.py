"""From two sides of which one is worse to the changes that make it so, and their proof."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from stepdiff.measure.progress import say
from stepdiff.records.bisection import Version
from stepdiff.records.culprit import Proof
from stepdiff.search.commits.between_sides import step_that_opens_the_gap
from stepdiff.search.edits.differences import Differences
from stepdiff.search.edits.edits import A, B
from stepdiff.search.gauges import LEAST_TO_CONFIRM, Gauge
from stepdiff.search.suspects.narrow import Crash, Moved, Narrowing, reversed_needs
from stepdiff.search.suspects.order import Guide, made_by
from stepdiff.search.trial_runner import OutOfTime

MOST_PLACES = 12  # functions and settings; more than that is a bundle, and no culprit
_MOST_TRIALS_TO_ADD = 8
_WORDS = ("added", "trial")  # in an arm's name. No added one chose the culprit, so it is fresh.


class Search:
    """Whatever it has learnt stays here when the time runs out."""

    def __init__(self, gauge: Gauge, differences: Differences, cache: Path) -> None:
        self._gauge, self._differences, self._cache = gauge, differences, cache
        self.guide = Guide(differences, gauge.ends)
        self._clues = gauge.clues(gauge.ends[B])
        self._narrowing = Narrowing(
            self.guide.weights(self._clues),
            differences.groups,
            self.guide.ties.needs,
            partial(self._left, B),
            partial(self._crash, B),
            gauge.enough,
        )
        self._commit: Version | None = None
        self._of_the_commit: Moved = frozenset()
        self.found: Moved = frozenset()
        self._causes: list[Moved] = []
        self.is_finished = False
        self.undone: Proof | None = None
        self.added: Proof | None = None

    @property
    def has_a_culprit(self) -> bool:
        left, groups = self._narrowing.known.get(self.found), self._differences.groups
        is_few = len({groups[change] for change in self.found}) <= MOST_PLACES
        return is_few and left is not None and left <= 1 - LEAST_TO_CONFIRM

    @property
    def reached(self) -> int:
        """How many of the changes ran."""
        return len(self.guide.reached) + len(self._differences.settings)

    @property
    def causes(self) -> int:
        return sum(not self.found.isdisjoint(cause) for cause in self._causes)

    @property
    def is_confirmed(self) -> bool:
        return bool(self.undone and self.undone.outcome == "shown")

    @property
    def named(self) -> list[int]:
        """The culprit, or else the suspects that are left; the likeliest first."""
        is_open = not (self.has_a_culprit or self.is_finished)
        return self._narrowing.ranked(self._narrowing.suspects if is_open else self.found)

    @property
    def to_undo(self) -> Moved:
        """The least that a trial has shown to help."""
        closing = self._narrowing.closing
        is_narrowed = closing != self._differences.all and not self.is_finished
        return self.found if self.has_a_culprit else closing if is_narrowed else frozenset()

    @property
    def commit(self) -> Version | None:
        return None if self._of_the_commit.isdisjoint(self.named) else self._commit

    def narrow(self, seconds_for_proof: float) -> None:
        """Raises OutOfTime."""
        self._try_settings_and_history()
        while True:
            self._find_causes(seconds_for_proof)
            if not (self.has_a_culprit and (whole := self._torn_apart())):
                return
            say("that only seemed to help, as half of one change; its halves now stay together")
            self._narrowing.tie(whole)
            self.found, self._causes, self.is_finished = frozenset(), [], False

    def _find_causes(self, seconds_for_proof: float) -> None:
        """The search for a second cause leaves time to prove the first."""
        versions, narrowing = self._gauge.versions, self._narrowing
        deadline = versions.deadline
        try:
            for found in narrowing.causes():
                self._causes += [found - self.found]
                self.found = found
                if self.has_a_culprit:
                    versions.deadline = deadline - seconds_for_proof
                left, arm = narrowing.known[found], self._differences.arm(B, found)
                if found and arm and (left is None or left > self._gauge.enough):
                    narrowing.weights = self.guide.weights(self._gauge.clues(self._gauge.run(arm)))
            self.is_finished = True
        except OutOfTime:
            if not self.has_a_culprit:
                raise
        finally:
            versions.deadline = deadline

    def _torn_apart(self) -> Moved | None:
        """Half of a renaming or a move may switch the costly code off, and seem to be the cause.
        Then the gap is back when the other half is undone too."""
        narrowing = self._narrowing
        if not (relatives := self.guide.relatives(self.found)):
            return None
        whole = self.found | narrowing.with_needs(relatives)
        left, with_them = narrowing.known[self.found] or 0, narrowing.left(whole)
        return whole if with_them is not None and with_them > (1 + left) / 2 else None

    def _try_settings_and_history(self) -> None:
        differences, narrowing = self._differences, self._narrowing
        left = narrowing.left(differences.all_settings)
        if left is not None and left <= self._gauge.enough:
            return
        if step := step_that_opens_the_gap(self._gauge, self._cache):
            self._commit = step.commit
            self._of_the_commit = made_by(differences.edits, step.edits)
            narrowing.weights = self.guide.weights(self._clues, self._of_the_commit)

    def prove(self) -> None:
        """Raises OutOfTime."""
        undone = self._differences.arm(B, self.found, "undone")
        assert undone
        say("confirming it with fresh runs: undone in the candidate")
        self.undone = self._gauge.prove(undone, B)
        if self.is_confirmed:
            say("and added to the baseline")
            moved = self._to_add()
            added = self._differences.arm(A, moved, "added")
            proof = self._gauge.prove(added, A) if added else Proof(outcome="fails")
            needed = sorted(moved - self.found)
            settings = [setting.name for setting in self._differences.settings_in(needed)]
            self.added = replace(proof, along_with=self._differences.sites_of(needed) + settings)

    def _to_add(self) -> Moved:
        """The culprit with what it needs in the baseline, where a few trials find that."""
        closed = 1 - (self._narrowing.known[self.found] or 0)
        last_trial = self._gauge.trials + _MOST_TRIALS_TO_ADD

        def still_to_open(moved: Moved) -> float | None:
            if self._gauge.trials >= last_trial:
                raise OutOfTime
            left = self._left(A, moved)
            return None if left is None else 1 - min(left / closed, 1)

        clues = self._clues._replace(names=self.guide.words_of(self.found))
        adding = Narrowing(
            self.guide.weights(clues, self._of_the_commit),
            self._differences.groups,
            reversed_needs(self._narrowing.needs),
            still_to_open,
            partial(self._crash, A),
            enough=0.5,
        )
        with suppress(OutOfTime):
            *_, moved = adding.causes(self.found)
            return moved
        tried = [moved for moved in adding.known if self.found <= moved < self._differences.all]
        return min(tried, key=lambda s: (adding.known[s] is None, len(s)), default=self.found)

    def _left(self, onto: int, moved: Moved) -> float | None:
        if not (arm := self._differences.arm(onto, moved, _WORDS[onto])):
            return None
        sites = self._differences.sites_of(moved)
        names = [site.rpartition("/")[2] for site in sites]
        names += [setting.name for setting in self._differences.settings_in(moved)]
        which = ", ".join(sorted(names)) if len(names) <= 3 else f"{len(names)} places"
        return self._gauge.trial(arm, f"{len(moved)} {('added', 'undone')[onto]} ({which})")

    def _crash(self, onto: int, moved: Moved) -> Crash:
        if not (arm := self._differences.arm(onto, moved, _WORDS[onto])):
            return Crash(frozenset(), frozenset())
        stored = self._gauge.run(arm)
        frames = self._gauge.compared(self._gauge.ends[A], stored).status.blamed()
        return self.guide.crash(moved, stored.run.error, frames)
