"""For each question: is the candidate worse, where does that show, and how much of the gap is left
in a trial? A search reads what has no noise; a proof is judged like any two sides."""

from collections import defaultdict
from collections.abc import Sequence
from typing import ClassVar

from msgspec.structs import replace

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.ledger import Ledger
from stepdiff.analyze.memory.leak import gain_a_step
from stepdiff.analyze.memory.question import LEAKS_FASTER
from stepdiff.analyze.sides.side import side_of_runs
from stepdiff.case import Arm
from stepdiff.measure.progress import say
from stepdiff.records.bisection import Measure
from stepdiff.records.culprit import Proof
from stepdiff.records.questions import NEEDS
from stepdiff.records.run import Purpose, Status, StoredRun
from stepdiff.search.commits.boundary import failure_kind
from stepdiff.search.commits.trials import status_in_search
from stepdiff.search.edits.edits import A, B
from stepdiff.search.suspects.coverage import words_in
from stepdiff.search.suspects.order import Clues
from stepdiff.search.trial_runner import TrialRunner

LEAST_TO_CONFIRM = 0.25  # of the gap
_TELLING_ROWS = 5
_PER_CALLER = 0.7  # of the suspicion passes on to the next one out
_WORSE: dict[str | None, bool] = {"up": True, "down": False, "none": False}


class Gauge:
    on: ClassVar[Measure]
    enough: ClassVar[float] = 0.1  # of the gap may be left when it counts as closed
    runs_of_a_proof: ClassVar[int] = 3
    notes: ClassVar[tuple[str, ...]] = ()  # on how to read its proofs

    def __init__(self, versions: TrialRunner, a: Arm, b: Arm) -> None:
        self.versions, self.arms = versions, (a, b)
        self.purpose: Purpose = NEEDS[self.on].ledger
        self.trials = 0
        self.ends: list[StoredRun] = []  # with the lines that ran
        self._floor: list[StoredRun] = []  # of the baseline, to show what rounding does
        self.shown: list[StoredRun] = []  # all that the verdict and the proofs rest on

    def check(self) -> Comparison:
        """The two sides."""
        self.run_ends()
        self.sides = self.compared(*self.ends)
        return self.sides

    def check_again(self) -> None:
        """With more runs, if those could settle a verdict that is open."""

    def try_another_way(self) -> bool:
        """Whether it has one left to judge trials by, and now does."""
        return False

    def run_ends(self) -> None:
        noting = [replace(arm, name=f"{arm.name}-lines", notes_lines=True) for arm in self.arms]
        self.ends = self.versions.together(noting, self.purpose)
        self._floor = [self.versions.run(self.arms[A], one) for one in NEEDS[self.on].floor]
        self.shown += [*self.ends, *self._floor]

    @property
    def worse(self) -> bool | None:
        return _WORSE.get(self.sides.ask(self.on).direction)

    def verdict(self) -> list[str]:
        return [*self.sides.ask(self.on).verdict()][:1]

    @property
    def is_worth_a_search(self) -> bool:
        return bool(self.worse)

    def compared(self, a: StoredRun, b: StoredRun) -> Comparison:
        x = side_of_runs(self.arms[A].title, [a, *self._floor])
        return Comparison(x, side_of_runs(self.arms[B].title, [b]), asked=self.on)

    def run(self, arm: Arm) -> StoredRun:
        return self.versions.run(arm, self.purpose)

    def trial(self, arm: Arm, what: str) -> float | None:
        """The share of the gap that is left; None if the run cannot tell."""
        left = self.left(arm)
        self.trials += 1
        told = "undecided" if left is None else f"{round(left, 2) + 0:.0%} of the gap is there"
        say(f"trial {self.trials}, {what}: {told}")
        return left

    def left(self, arm: Arm) -> float | None:
        stored = self.run(arm)
        return self._left_in(stored) if status_in_search(stored.run) == Status.OK else None

    def _left_in(self, stored: StoredRun) -> float | None:
        worse = _WORSE.get(self.compared(self.ends[A], stored).ask(self.on).direction)
        return None if worse is None else float(worse)

    def clues(self, stored: StoredRun) -> Clues:
        """From the baseline and this run."""
        comparison = self.compared(self.ends[A], stored)
        blamed = comparison.ask(self.on).blamed()
        return Clues(dict.fromkeys(blamed[:1], 1.0), _fading(blamed[1:]), _differing(comparison))

    def prove(self, arm: Arm, onto: int) -> Proof:
        """`arm` is side `onto` with the culprit moved, under a name that no trial has had."""
        left = self.left(arm)
        self.shown.append(self.run(arm))
        if left is None:
            return Proof(outcome="not shown" if self.run(arm).run.ok else "fails")
        moved = 1 - left if onto == B else left
        return Proof(outcome="shown" if moved >= LEAST_TO_CONFIRM else "not shown", share=moved)


class AccuracyGauge(Gauge):
    on = "accuracy"

    def prove(self, arm: Arm, onto: int) -> Proof:
        return replace(super().prove(arm, onto), share=None)


class StatusGauge(Gauge):
    on = "status"

    @property
    def worse(self) -> bool | None:
        a, b = (stored.run.ok for stored in self.ends)
        return False if b else (a or None)

    def left(self, arm: Arm) -> float | None:
        run, end = self.run(arm).run, self.ends[B].run
        is_alike = failure_kind(run.status, run.error) == failure_kind(end.status, end.error)
        return {Status.OK: 0.0}.get(status_in_search(run), 1.0 if is_alike else None)

    def clues(self, stored: StoredRun) -> Clues:
        found = super().clues(stored)
        return found._replace(names=[*found.names, stored.run.error])

    def prove(self, arm: Arm, onto: int) -> Proof:
        """A failure that comes and goes would seem to be cured by anything."""
        if onto == B:
            again = replace(self.arms[B], name=f"{self.arms[B].name}-again")
            self.shown += self.versions.together([arm, again], self.purpose)[1:]
            if self.left(again) != 1:
                return Proof(outcome="not shown")
        return replace(super().prove(arm, onto), share=None)


class MemoryGauge(Gauge):
    on = "memory"

    def verdict(self) -> list[str]:
        """The peak is not all: another rank may have grown, or a side may leak."""
        return [*self.sides.memory.verdict()]

    def left(self, arm: Arm) -> float | None:
        return 1.0 if self.run(arm).run.status == Status.OUT_OF_MEMORY else super().left(arm)

    def _left_in(self, stored: StoredRun) -> float | None:
        """A mixture that saves memory elsewhere, as by leaving work out, has closed nothing."""
        whole, rest = self.sides.memory, self.compared(self.ends[A], stored).memory
        if not rest.difference:
            return None
        if not (whole.ledger and rest.ledger):
            return rest.gap / whole.gap
        now = {row.site: row.delta for row in rest.ledger.rows}
        grown = [row for row in whole.ledger.rows if row.delta > 0]
        gone = sum(max(row.delta - max(now.get(row.site, 0), 0), 0) for row in grown)
        return max(rest.gap / whole.gap, 1 - gone / max(whole.ledger.gap, 1), 0)

    def clues(self, stored: StoredRun) -> Clues:
        comparison = self.compared(self.ends[A], stored)
        ledger = comparison.memory.ledger
        holders: dict[str, float] = defaultdict(float)
        for row in (ledger.holders or []) if ledger else []:
            if row.is_path and row.delta_bytes > 0:
                for word in words_in(row.path.split(".")[-2:]):
                    holders[word] += min(row.delta_bytes / max(self.sides.memory.gap, 1), 1)
        return clues_in(ledger)._replace(names=_differing(comparison), holders=holders)

    def prove(self, arm: Arm, onto: int) -> Proof:
        proof = super().prove(arm, onto)
        memory = self.compared(self.ends[onto], self.run(arm)).memory
        return replace(proof, change=float(memory.change) if memory.difference else None)


class LeakGauge(MemoryGauge):
    """For a candidate whose peak is no higher yet."""

    notes = ("The gap is what each step leaves allocated, not the peak.",)

    def check(self) -> Comparison:
        """A snapshot's three steps hide a slow leak. On a GPU, a whole run has counters too."""
        super().check()
        a, b = (gain_a_step(stored.run) for stored in self.ends)
        if b > LEAKS_FASTER * a and not self.worse and not self.ends[B].run.where.ratios_only:
            whole = self.versions.together(self.arms, "timing")
            self.shown += whole
            x, y = (side_of_runs(self.arms[i].title, [self.ends[i], whole[i]]) for i in (A, B))
            self.sides = Comparison(x, y, asked=self.on)
        return self.sides

    @property
    def worse(self) -> bool:
        return self._gained(self.ends[B]) > 0 and self.sides.memory.leaks_more

    def _gained(self, stored: StoredRun) -> float:
        return gain_a_step(stored.run) - gain_a_step(self.ends[A].run)

    def _left_in(self, stored: StoredRun) -> float | None:
        return max(self._gained(stored) / self._gained(self.ends[B]), 0)

    def prove(self, arm: Arm, onto: int) -> Proof:
        return replace(super().prove(arm, onto), change=None)


def clues_in(ledger: Ledger | None) -> Clues:
    rows = [row for row in ledger.suspects() if row.site.path][:_TELLING_ROWS] if ledger else []
    places = {str(row.site): row.growth / sum(one.growth for one in rows) for row in rows}
    callers: dict[str, float] = defaultdict(float)
    for site, share in places.items():
        for caller in ledger.callers.get(site, [])[:1] if ledger else ():
            own = [step for step in caller.path[-2::-1] if not step.startswith("torch/")]
            for step, part in _fading(own).items():
                callers[step] += share * part
    return Clues(places, callers)


def _fading(callers: Sequence[str]) -> dict[str, float]:
    """The nearest first."""
    return {site: _PER_CALLER**out for out, site in reversed(list(enumerate(callers)))}


def _differing(comparison: Comparison) -> list[str]:
    names = (row.name for row in comparison.config or () if row.origin != "version")
    return [name.rpartition(".")[2].replace("-", "_") for name in names]
