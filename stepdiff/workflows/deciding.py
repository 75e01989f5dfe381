"""What more to run when a case's own rounds leave step time open, or its slow steps decide."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from msgspec.structs import replace

from stepdiff.analyze.series import run_series
from stepdiff.analyze.time.difference import SAME_WITHIN, TimeDifference, time_difference
from stepdiff.case.request import MAX_ROUNDS
from stepdiff.measure.jobs import Job
from stepdiff.measure.progress import say
from stepdiff.measure.scheduling.batches import Batch
from stepdiff.records.run import Run, StoredRun

FEWEST_STEPS = 8


class Decision:
    """For the first stage that times both sides. Asked again of the same runs, it wants no more."""

    def __init__(self, stages: Sequence[Sequence[Job]]) -> None:
        self._sides: list[Job] = []
        self.long_profiles: list[Job] = []
        for jobs in stages:
            sides = [job for job in jobs if job.is_timed and job.is_a_side]
            if len(sides) == 2:
                self._sides = sorted(sides, key=lambda job: job.arm.role)
                self.long_profiles = [
                    replace(job, is_long=True)
                    for job in jobs
                    if job.purpose == "profile" and (job.is_a_side or job.arm.role == "control")
                ]
                break

    def next_round(self, runs: Sequence[StoredRun]) -> Batch | None:
        if not (self._sides and self._sides[0].open_ended):
            return None
        time = self._difference(runs)
        if not time or time.verdict != "unsure" or time.runs_a >= MAX_ROUNDS:
            return None
        own = [stored.run for side in self._runs(runs) for stored in side]
        seconds = _seconds_of_rounds([stored.run for stored in runs], own)
        minutes = self._sides[0].case.timing_minutes
        if not all(run.ok for run in own) or sum(seconds) + min(seconds) > 60 * minutes:
            say(f"step time is still unsure after {time.runs_a} rounds; see timing_minutes")
            return None
        jobs = [_shortened(job, time, own) for job in self._sides]
        return Batch(jobs[::-1] if time.runs_a % 2 else jobs)

    def needs_long_profiles(self, runs: Sequence[StoredRun]) -> bool:
        time = self._difference(runs) if self.long_profiles else None
        if not (time and time.mean_interval_ms):
            return False
        return time.decided_by == "mean" and time.verdict in ("slower", "faster")

    def _runs(self, runs: Sequence[StoredRun]) -> list[list[StoredRun]]:
        fingerprints = [job.fingerprint for job in self._sides]
        return [[stored for stored in runs if stored.run.fingerprint == f] for f in fingerprints]

    def _difference(self, runs: Sequence[StoredRun]) -> TimeDifference | None:
        a, b = (list(map(run_series, side)) for side in self._runs(runs))
        return time_difference(a, b)


def _seconds_of_rounds(runs: Sequence[Run], sides: Sequence[Run]) -> list[float]:
    rounds = {run.round for run in sides}
    seconds: dict[object, float] = defaultdict(float)
    for run in runs:
        if run.round in rounds:
            seconds[run.round] = max(seconds[run.round], run.into_round_s, run.seconds)
    return list(seconds.values())


def _shortened(job: Job, time: TimeDifference, runs: Sequence[Run]) -> Job:
    """A process's own offset outweighs its steps' scatter, so its steps need not outlast its
    start-up. But slow steps that come seldom show only in whole runs."""
    drag = max(time.mean_a_ms / time.a_ms, time.mean_b_ms / time.b_ms) - 1
    if drag > SAME_WITHIN or job.machine.cluster.nodes > 1:
        return job
    step_s = time.mean_a_ms / 1000
    start_up_s = fmean(run.seconds - run.steps * step_s for run in runs)
    return replace(job, most_steps=max(round(start_up_s / step_s), FEWEST_STEPS))
