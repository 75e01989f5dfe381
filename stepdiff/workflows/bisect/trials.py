"""Tries a version, and says which end of the bisection it behaves like."""

from msgspec.structs import replace

from stepdiff.analyze.units import Change, Share
from stepdiff.measure.progress import say
from stepdiff.measure.sources.history import Revision
from stepdiff.records.bisection import Likeness, Measure, Trial
from stepdiff.records.errors import InputError
from stepdiff.records.questions import NEEDS
from stepdiff.records.run import Run, Status
from stepdiff.workflows.arm_versions import ArmVersions
from stepdiff.workflows.bisect.search import (
    failure_kind,
    is_decided,
    nearer_end,
    time_until_decided,
)

SMALLEST_MEMORY_GAP = 0.005
_RAN_ITS_CODE = (
    Status.OK,
    Status.CRASHED,
    Status.OUT_OF_MEMORY,
    Status.TIMED_OUT,
    Status.TOO_FEW_STEPS,
)


class Trials:
    """Begins by trying both ends, and refuses to go on unless they differ."""

    def __init__(
        self, versions: ArmVersions, on: Measure, good: Revision, bad: Revision, rounds: int
    ) -> None:
        self._versions, self._on, self._good, self._most_rounds = versions, on, good, rounds
        self._gap: float | None = None
        versions.overlay(bad)
        if on == "time":  # the first round, so that the good end is not run alone
            versions.runs([good, bad], "timing")
        first = self._checked_end(self._outcome(good), "good")
        last = self._checked_end(self._measured(bad), "bad")
        self._refuse_if_alike(first, last)
        self._gap = last.change
        self._ends = first, last
        self.made = {good: first, bad: last}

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

    def _side(self, trial: Trial) -> Likeness:
        if self._on == "status":
            kind = failure_kind(trial.status, trial.error)
            alike = (end for end in self._ends if failure_kind(end.status, end.error) == kind)
            return next((end.side for end in alike), "skipped")
        assert self._gap
        if self._on == "memory" and trial.status == Status.OUT_OF_MEMORY:
            return "bad" if self._gap > 0 else "good"
        return "skipped" if trial.change is None else nearer_end(trial.change, self._gap)

    def _measured(self, point: Revision) -> Trial:
        if self._on == "time":
            return self._timed(point)
        trial = self._outcome(point)
        if self._on == "memory" and trial.status == Status.OK:
            memory = self._versions.compare(self._good, point, "snapshot").memory.difference
            return replace(trial, change=memory.change if memory else None)
        return trial

    def _timed(self, point: Revision) -> Trial:
        difference = time_until_decided(
            lambda rounds: self._versions.compare(self._good, point, rounds=rounds).time.difference,
            self._gap,
            self._most_rounds,
        )
        trial = self._outcome(point)
        if difference is None or trial.status != Status.OK:
            return trial
        if self._gap is None and difference.verdict in ("same", "unsure"):
            hint = "" if difference.verdict == "same" else "; --max-rounds allows more"
            raise InputError(
                f"nothing to bisect: step time differs by {Change.of(difference)} between the ends,"
                f" in {difference.runs_b} rounds{hint}"
            )
        return replace(
            trial,
            change=difference.change,
            interval=difference.change_interval,
            rounds=difference.runs_b,
            unsure=not is_decided(difference, self._gap),
        )

    def _outcome(self, point: Revision) -> Trial:
        run = self._versions.run(point, NEEDS[self._on].verdict).run
        return Trial(version=point.version, side="skipped", status=_status(run), error=run.error)

    def _checked_end(self, trial: Trial, side: Likeness) -> Trial:
        if trial.status not in (_RAN_ITS_CODE if self._on == "status" else (Status.OK,)):
            hint = "; choose another, or bisect --on status" if self._on != "status" else ""
            cause = f"{trial.status}: {trial.error}" if trial.error else trial.status
            raise InputError(f"--{side} {trial.version.name} does not run ({cause}){hint}")
        is_reference = side == "good" and self._on != "status"
        return replace(trial, side=side, change=0.0 if is_reference else trial.change)

    def _refuse_if_alike(self, good: Trial, bad: Trial) -> None:
        if self._on == "status":
            if good.status == bad.status == Status.OK:
                raise InputError("nothing to bisect: both ends run")
            if Status.OK not in (good.status, bad.status):
                causes = "; ".join(f"{t.version.name}: {t.error or t.status}" for t in (good, bad))
                raise InputError(f"nothing to bisect: neither end runs ({causes})")
        elif bad.change is None:
            raise InputError(
                f"nothing to bisect: the runs in {self._versions.folder} show no {self._on}"
            )
        elif self._on == "memory" and abs(bad.change) < SMALLEST_MEMORY_GAP:
            raise InputError(
                f"nothing to bisect: peak memory differs by {Share(bad.change)} between the ends,"
                f" and {SMALLEST_MEMORY_GAP:.1%} is the least that counts"
            )


def _status(run: Run) -> Status:
    """With only some of its patches, an arm would seem to change where one stops applying."""
    lacks_a_patch = any(patch.state == "does not apply" for patch in run.patches)
    return Status.PATCH_DOES_NOT_APPLY if lacks_a_patch else run.status
