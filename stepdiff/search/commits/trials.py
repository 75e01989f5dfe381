"""Tries a version, and says which end of the bisection it behaves like."""

import math
from collections.abc import Collection
from typing import ClassVar

from msgspec.structs import replace

from stepdiff.analyze.time.difference import TimeDifference
from stepdiff.analyze.units import Change, Share
from stepdiff.measure.progress import say
from stepdiff.measure.sources.history import Revision
from stepdiff.records.bisection import Likeness, Measure, Trial
from stepdiff.records.errors import InputError
from stepdiff.records.questions import NEEDS
from stepdiff.records.run import Run, Status
from stepdiff.search.commits.boundary import (
    failure_kind,
    is_decided,
    judged,
    nearer_end,
    time_until_decided,
)
from stepdiff.search.trial_runner import TrialRunner

SMALLEST_MEMORY_GAP = 0.005
RAN_ITS_CODE = (
    Status.OK,
    Status.CRASHED,
    Status.OUT_OF_MEMORY,
    Status.TIMED_OUT,
    Status.TOO_FEW_STEPS,
)


class Trials:
    """Sets versions against the good end. Tries both ends first, and refuses if they are alike."""

    on: ClassVar[Measure]

    def __init__(self, versions: TrialRunner, good: Revision, bad: Revision, rounds: int) -> None:
        self._versions, self._good, self._most_rounds = versions, good, rounds
        self._gap: float | None = None  # the bad end's change, once that is measured
        versions.overlay(bad)
        self._ends = self._try_ends(good, bad)
        self.made = dict(zip((good, bad), self._ends, strict=True))

    def side_of(self, point: Revision) -> Likeness:
        if point not in self.made:
            try:
                self._versions.overlay(point)
            except InputError as error:
                # The cause may name this machine's paths, so it is told and not recorded.
                say(str(error))
                trial = Trial(version=point.version, side="skipped", status=Status.NOT_AVAILABLE)
            else:
                trial = self._measured(point)
            self.made[point] = replace(trial, side=self._side(trial))
            say(f"{point.version.name} is {self.made[point].side}")
        return self.made[point].side

    def _try_ends(self, good: Revision, bad: Revision) -> tuple[Trial, Trial]:
        hint = "; choose another, or bisect --on status"
        first = _as_end(self._outcome(good), "good", [Status.OK], hint)
        last = _as_end(self._measured(bad), "bad", [Status.OK], hint)
        if last.change is None:
            raise InputError(
                f"nothing to bisect: the runs in {self._versions.folder} show no {self.on}"
            )
        self._gap = last.change
        return replace(first, change=0.0), last

    def _side(self, trial: Trial) -> Likeness:
        assert self._gap
        return "skipped" if trial.change is None else nearer_end(trial.change, self._gap)

    def _measured(self, point: Revision) -> Trial:
        return self._outcome(point)

    def _outcome(self, point: Revision) -> Trial:
        run = self._versions.run(point, NEEDS[self.on].verdict).run
        return Trial(
            version=point.version, side="skipped", status=status_in_search(run), error=run.error
        )


class StatusTrials(Trials):
    on = "status"

    def _try_ends(self, good: Revision, bad: Revision) -> tuple[Trial, Trial]:
        first = _as_end(self._outcome(good), "good", RAN_ITS_CODE)
        last = _as_end(self._outcome(bad), "bad", RAN_ITS_CODE)
        if first.status == last.status == Status.OK:
            raise InputError("nothing to bisect: both ends run")
        if Status.OK not in (first.status, last.status):
            causes = "; ".join(f"{t.version.name}: {t.error or t.status}" for t in (first, last))
            raise InputError(f"nothing to bisect: neither end runs ({causes})")
        return first, last

    def _side(self, trial: Trial) -> Likeness:
        kind = failure_kind(trial.status, trial.error)
        alike = (end for end in self._ends if failure_kind(end.status, end.error) == kind)
        return next((end.side for end in alike), "skipped")


class MemoryTrials(Trials):
    on = "memory"

    def _measured(self, point: Revision) -> Trial:
        trial = self._outcome(point)
        if trial.status != Status.OK:
            return trial
        memory = self._versions.compare(self._good, point, "snapshot").memory.difference
        if memory and self._gap is None and abs(memory.change) < SMALLEST_MEMORY_GAP:
            raise InputError(
                f"nothing to bisect: peak memory differs by {Share(memory.change)} between the"
                f" ends, and {SMALLEST_MEMORY_GAP:.1%} is the least that counts"
            )
        return replace(trial, change=memory.change if memory else None)

    def _side(self, trial: Trial) -> Likeness:
        ran_out = trial.status == Status.OUT_OF_MEMORY
        return super()._side(replace(trial, change=math.inf) if ran_out else trial)


class TimeTrials(Trials):
    on = "time"
    _of_the_ends: TimeDifference | None = None

    def _try_ends(self, good: Revision, bad: Revision) -> tuple[Trial, Trial]:
        self._versions.runs([good, bad], "timing")  # so that the good end is not run alone
        return super()._try_ends(good, bad)

    def _measured(self, point: Revision) -> Trial:
        ends = self._of_the_ends
        difference = time_until_decided(
            lambda rounds: self._versions.compare(self._good, point, rounds=rounds).time.difference,
            ends,
            self._most_rounds,
        )
        trial = self._outcome(point)
        if difference is None or trial.status != Status.OK:
            return trial
        if ends is None and difference.verdict in ("same", "unsure"):
            hint = "" if difference.verdict == "same" else "; --max-rounds allows more"
            raise InputError(
                f"nothing to bisect: step time differs by {Change.of(difference)} between the ends,"
                f" in {difference.runs_b} rounds{hint}"
            )
        if ends is None:
            self._of_the_ends = difference
            self._versions.long_profiles = difference.decided_by == "mean"
        gap = judged(difference, ends)
        return replace(
            trial,
            change=gap.change,
            interval=gap.change_interval,
            rounds=difference.runs_b,
            unsure=not is_decided(difference, ends),
        )


class AccuracyTrials(Trials):
    """Bad is whatever differs from the good end by more than rounding, in any place."""

    on = "accuracy"

    def _try_ends(self, good: Revision, bad: Revision) -> tuple[Trial, Trial]:
        first, last = super()._try_ends(good, bad)
        return replace(first, numbers="the reference"), last

    def _measured(self, point: Revision) -> Trial:
        trial = self._outcome(point)
        if trial.status != Status.OK:
            return trial
        asked = self._versions.compare(self._good, point, "fingerprints").accuracy
        if self._gap is None and asked.answer not in ("differs", None):
            raise InputError(f"nothing to bisect: {' '.join(asked.verdict())}".replace("`", ""))
        change = float(asked.change) if asked.direction in ("up", "none") else None
        return replace(trial, change=change, numbers=asked.change_in_words)

    def _side(self, trial: Trial) -> Likeness:
        return "skipped" if trial.change is None else "bad" if trial.change else "good"


TRIALS = {kind.on: kind for kind in (StatusTrials, MemoryTrials, TimeTrials, AccuracyTrials)}


def _as_end(trial: Trial, side: Likeness, allowed: Collection[Status], hint: str = "") -> Trial:
    if trial.status not in allowed:
        cause = f"{trial.status}: {trial.error}" if trial.error else trial.status
        raise InputError(f"--{side} {trial.version.name} does not run ({cause}){hint}")
    return replace(trial, side=side)


def status_in_search(run: Run) -> Status:
    """With only some of its patches, an arm would seem to change where one stops applying."""
    lacks_a_patch = any(patch.state == "does not apply" for patch in run.patches)
    return Status.PATCH_DOES_NOT_APPLY if lacks_a_patch else run.status
