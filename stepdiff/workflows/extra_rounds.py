"""Adds rounds while step time is undecided, and longer profiles where the slow steps decide."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import fmean

from msgspec.structs import replace

from stepdiff.analyze.metric import Metric
from stepdiff.analyze.sequential import until_decided
from stepdiff.analyze.sides.side import side_of_runs
from stepdiff.analyze.time.difference import SAME_WITHIN, TimeDifference
from stepdiff.analyze.time.question import TimeQuestion
from stepdiff.case.request import MAX_ROUNDS
from stepdiff.measure.jobs import Job
from stepdiff.measure.progress import say
from stepdiff.measure.scheduling.batches import Batch
from stepdiff.records.run import Run, StoredRun

FEWEST_STEPS = 8


class ExtraRounds:
    """Follows the first stage that times both sides."""

    def __init__(self, stages: Sequence[Sequence[Job]]) -> None:
        self._sides: list[Job] = []
        self._controls: list[Job] = []
        self.long_profiles: list[Job] = []
        for jobs in stages:
            sides = [job for job in jobs if job.is_timed and job.is_a_side]
            if len(sides) == 2:
                self._sides = sorted(sides, key=lambda job: job.arm.role)
                self._controls = [j for j in jobs if j.is_timed and j.arm.role == "control"]
                self.long_profiles = [
                    replace(job, is_long=True)
                    for job in jobs
                    if job.purpose == "profile" and (job.is_a_side or job.arm.role == "control")
                ]
                break

    def added_to(
        self, made: Sequence[StoredRun], run_round: Callable[[Batch], Sequence[StoredRun]]
    ) -> list[StoredRun]:
        """Return the runs, with as many more rounds as step time needs and the minutes allow."""
        runs = list(made)

        def measure(rounds: int) -> Metric | None:
            while (time := (asked := self._ask(runs)).difference) and time.runs_a < rounds:
                if not (batch := self._next_round(runs, time)):
                    return None
                runs.extend(run_round(batch))
            return next(iter(asked.metrics), None)

        if self._sides and self._sides[0].open_ended and (first := self._ask(runs).difference):
            until_decided(measure, MAX_ROUNDS, first_rounds=first.runs_a)
        return runs

    def needs_long_profiles(self, runs: Sequence[StoredRun]) -> bool:
        time = self._ask(runs).difference if self.long_profiles else None
        return bool(time and time.decided_by == "mean" and time.verdict in ("slower", "faster"))

    def _next_round(self, runs: Sequence[StoredRun], time: TimeDifference) -> Batch | None:
        own = [stored.run for stored in _runs_of(self._sides, runs)]
        seconds = _seconds_of_rounds([stored.run for stored in runs], own)
        minutes = self._sides[0].case.timing_minutes
        if not all(run.ok for run in own) or sum(seconds) + min(seconds) > 60 * minutes:
            say(f"step time is still unsure after {time.runs_a} rounds; see timing_minutes")
            return None
        jobs = [_shortened(job, time, own) for job in self._sides]
        return Batch(jobs[::-1] if time.runs_a % 2 else jobs)

    def _ask(self, runs: Sequence[StoredRun]) -> TimeQuestion:
        a, b = (side_of_runs(job.arm.name, _runs_of([job], runs)) for job in self._sides)
        control = side_of_runs("control", _runs_of(self._controls, runs))
        # More rounds can outweigh a control that is off by chance, but not one that is always off.
        if TimeQuestion(a, control).direction not in ("up", "down"):
            a.control = control
        return TimeQuestion(a, b)


def _runs_of(jobs: Sequence[Job], runs: Sequence[StoredRun]) -> list[StoredRun]:
    wanted = {job.digest for job in jobs}
    return [stored for stored in runs if stored.run.job_digest in wanted]


def _seconds_of_rounds(runs: Sequence[Run], sides: Sequence[Run]) -> list[float]:
    rounds = {run.round for run in sides}
    seconds: dict[object, float] = defaultdict(float)
    for run in runs:
        if run.round in rounds:
            seconds[run.round] = max(seconds[run.round], run.into_round_s, run.seconds)
    return list(seconds.values())


def _shortened(job: Job, time: TimeDifference, runs: Sequence[Run]) -> Job:
    """Return the job cut to as many steps as last as long as its start-up.

    Processes differ more than their steps do, so more rounds tell more than longer ones. A run with
    slow steps stays whole, because those may come seldom.
    """
    drag = max(time.mean_a_ms / time.a_ms, time.mean_b_ms / time.b_ms) - 1
    if drag > SAME_WITHIN or job.machine.cluster.nodes > 1:
        return job
    step_s = time.mean_a_ms / 1000
    start_up_s = fmean(run.seconds - run.steps * step_s for run in runs)
    return replace(job, most_steps=max(round(start_up_s / step_s), FEWEST_STEPS))
