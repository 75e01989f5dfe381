"""The gauge for step time. It searches on profiles, and puts only the answer to the clock."""

import math
from collections.abc import Callable, Sequence

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.sequential import USUAL_ROUNDS
from stepdiff.analyze.sides.side import side_of_runs
from stepdiff.analyze.time.blame import named_despite_the_clock
from stepdiff.analyze.time.difference import TimeDifference
from stepdiff.analyze.time.ledger import TimeLedger, time_ledger
from stepdiff.analyze.time.question import TimeQuestion
from stepdiff.case import Arm
from stepdiff.measure.progress import say
from stepdiff.records.culprit import Proof
from stepdiff.records.run import StoredRun
from stepdiff.search.commits.boundary import is_decided, judged
from stepdiff.search.edits.edits import A, B
from stepdiff.search.gauges import LEAST_TO_CONFIRM, Gauge, clues_in
from stepdiff.search.suspects.order import Clues
from stepdiff.search.trial_runner import OutOfTime, TrialRunner

Timed = Sequence[Sequence[StoredRun]]  # of the two sides
Timings = Callable[[bool], Timed]  # the case's own; if asked, with the further rounds that it takes
Enough = Callable[[TimeDifference], bool]

_ROUNDS_OF_A_TRIAL = range(3, 7)
_ROUNDS_OF_A_VERDICT = range(USUAL_ROUNDS, 31)
_ROUNDS_OF_A_SECOND_OPINION = range(USUAL_ROUNDS, 13)
_MORE_CALLS = 1.5  # times as many, for a site to be judged by its calls alone
_SEEN_IN_PROFILES = 0.3  # of the gap, for the search to go by them


class TimeGauge(Gauge):
    on, enough, runs_of_a_proof = "time", 0.3, 20

    def __init__(self, versions: TrialRunner, a: Arm, b: Arm, timings: Timings) -> None:
        super().__init__(versions, a, b)
        self._timings = timings
        self.by_profiles = False
        self._is_too_noisy = False  # for a proof, and so for a trial's few rounds

    def check(self) -> Comparison:
        timed = self._timings(False)
        if self._of(timed).time.direction == "unsure":
            timed = self._slower_step_by_step(_ROUNDS_OF_A_SECOND_OPINION) or self._timings(True)
        self.shown = [stored for side in timed for stored in side]
        self.sides = self._of(timed)
        if self.worse is False or not self.sides.time.difference:
            return self.sides
        self._by_mean = self.versions.long_profiles = self.sides.time.is_by_mean
        self.run_ends()
        self.sides = self._with_profiles(timed)
        self._profiled = self.sides.a
        self._whole = self._ledger(self.ends[B])
        seen = self._cost(self._whole) if self._whole else 0
        self.by_profiles = seen > max(_SEEN_IN_PROFILES * self.sides.time.change, 0)
        return self.sides

    @property
    def is_worth_a_search(self) -> bool:
        """On a noisy machine, the profiles see sooner than the clock."""
        is_open = self.worse is None and self.by_profiles
        return bool(
            self.worse or (is_open and self._whole and named_despite_the_clock(self._whole))
        )

    @property
    def _may_take_turns(self) -> bool:
        return not self.versions.interleave and self.versions.fit_together(self.arms)

    def _slower_step_by_step(self, rounds: range) -> Timed | None:
        """Sides that take turns step by step meet the same noise, so fewer rounds decide. That
        hides work in other threads, and so only the verdict `slower` is taken from it."""
        if not self._may_take_turns:
            return None
        say("the clock is unsure, so the sides now take turns step by step")
        time = self._decided(A, self.arms[B], rounds=rounds, in_turns=True)
        self.versions.interleave = time.direction == "up"
        return self._runs_of(time) if self.versions.interleave else None

    def check_again(self) -> None:
        if self.worse is not None:
            return
        if self._may_take_turns:
            timed = self._slower_step_by_step(_ROUNDS_OF_A_VERDICT)
        else:
            time = self._decided(A, self.arms[B])
            timed = self._runs_of(time) if time.difference else None
        if timed:
            self.sides = self._with_profiles(timed)

    def _runs_of(self, time: TimeQuestion) -> Timed:
        used = self.versions.used.values()
        return [[stored for stored in used if stored.run in side.runs] for side in (time.a, time.b)]

    def try_another_way(self) -> bool:
        had, self.by_profiles = self.by_profiles, False
        return had and bool(self.worse) and not self._is_too_noisy

    def _of(self, runs: Timed) -> Comparison:
        a, b = (side_of_runs(arm.title, own) for arm, own in zip(self.arms, runs, strict=True))
        return Comparison(a, b, asked=self.on)

    def _with_profiles(self, timed: Timed) -> Comparison:
        return self._of([[*side, end] for side, end in zip(timed, self.ends, strict=True)])

    def _ledger(self, stored: StoredRun) -> TimeLedger | None:
        a, b = self._profiled, side_of_runs("", [stored])
        if not (a.trace_files and b.trace_files):
            return None
        return time_ledger(a.traces, b.traces, by_mean=self._by_mean)

    def _cost(self, ledger: TimeLedger) -> float:
        """As a share of the baseline's step, in the sites where the two sides clearly differ."""
        assert self._whole
        rows, cost = {row.site: row for row in ledger.rows}, 0.0
        for whole in self._whole.suspects():
            if not (row := rows.get(whole.site)):
                continue
            if whole.calls_b > _MORE_CALLS * whole.calls_a and row.calls_b != whole.calls_b:
                part = (row.calls_b - whole.calls_a) / (whole.calls_b - whole.calls_a)
                cost += part * whole.cost_ms / self._whole.whole_a
            else:
                cost += row.cost_ms / ledger.whole_a
        return cost

    def left(self, arm: Arm) -> float | None:
        if self.by_profiles:
            return super().left(arm)
        ends = self.sides.time.difference
        time = self._timed(A, arm, _ROUNDS_OF_A_TRIAL, lambda found: is_decided(found, ends))
        found = time.difference
        return judged(found, ends).change / self.sides.time.change if found else None

    def _left_in(self, stored: StoredRun) -> float | None:
        assert self._whole
        ledger = self._ledger(stored)
        return max(self._cost(ledger) / self._cost(self._whole), 0) if ledger else None

    def clues(self, stored: StoredRun) -> Clues:
        return clues_in(self._ledger(stored))._replace(names=super().clues(stored).names)

    def prove(self, arm: Arm, onto: int) -> Proof:
        ends, wanted = self.sides.time.difference, "slower" if onto == A else "faster"
        gap = float(self.sides.time.change)

        def share_of(change: float) -> float:
            return change / gap if onto == A else -change * (1 + gap) / gap

        def is_settled(found: TimeDifference) -> bool:
            moved = judged(found, ends)
            most = max(map(share_of, moved.change_interval or ()), default=math.inf)
            return most < LEAST_TO_CONFIRM or "unsure" not in (moved.verdict, found.verdict)

        in_turns = self.by_profiles and self._may_take_turns  # they hide nothing that is traced
        time = self._decided(onto, arm, is_settled, in_turns=in_turns)
        if not time.difference:
            return Proof(outcome="fails")
        self._is_too_noisy = not is_settled(time.difference)
        moved = judged(time.difference, ends)
        share = share_of(moved.change)
        # The usual verdict has to agree, as it is not misled by one stalled run.
        agree = moved.interval_ms and moved.verdict == time.difference.verdict == wanted
        return Proof(
            outcome="shown" if agree and share >= LEAST_TO_CONFIRM else "not shown",
            share=share,
            change=moved.change,
            interval=moved.change_interval,
            rounds=time.difference.runs_b,
        )

    def _decided(
        self,
        side: int,
        arm: Arm,
        is_enough: Enough = lambda found: found.verdict != "unsure",
        rounds: range = _ROUNDS_OF_A_VERDICT,
        in_turns: bool = False,
    ) -> TimeQuestion:
        """Each look at the rounds is a chance to be fooled, which the interval allows for."""
        usual = self.versions.interleave
        self.versions.open_ended, self.versions.interleave = True, usual or in_turns
        try:
            time = self._timed(side, arm, rounds, is_enough)
        finally:
            self.versions.open_ended, self.versions.interleave = False, usual
        self.shown += [stored for runs in self._runs_of(time) for stored in runs]
        return time

    def _timed(self, side: int, arm: Arm, rounds: range, is_enough: Enough) -> TimeQuestion:
        """Against that side, a round at a time."""
        time = self.versions.compare(self.arms[side], arm, rounds=rounds[0]).time
        for number in rounds[1:]:
            if not time.difference or is_enough(time.difference):
                break
            try:
                time = self.versions.compare(self.arms[side], arm, rounds=number).time
            except OutOfTime:
                break
        return time
