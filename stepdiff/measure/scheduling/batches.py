"""Groups the jobs that are still to be run into batches."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from stepdiff.measure.jobs import Job
from stepdiff.records.run import Run


class Batch(Struct, frozen=True):
    """Jobs that share a round number."""

    jobs: list[Job]

    @property
    def needs_quiet(self) -> bool:
        return self.jobs[0].needs_quiet


def batches_for(jobs: Sequence[Job], finished: Iterable[Run], rounds: int) -> list[Batch]:
    """Batch the jobs of one stage that lack runs. A failure is a result, and is not repeated."""
    runs = list(finished)
    made = {run.job_digest for run in runs}
    never_ran = made - {run.job_digest for run in runs if run.ok}
    timed = [job for job in jobs if job.is_timed and job.digest not in never_ran]
    if is_left_alone([job for job in jobs if job.is_timed], never_ran):
        rounds = 1  # which shows whether that arm runs
    single = [job for job in jobs if not job.is_timed and job.digest not in made]
    batches = [
        Batch(timed if number % 2 == 0 else timed[::-1])
        for number in range(_whole_rounds(timed, runs), rounds)
    ]
    batches.append(Batch([job for job in single if job.needs_quiet]))
    batches.append(Batch([job for job in single if not job.needs_quiet]))
    return [batch for batch in batches if batch.jobs]


def is_left_alone(jobs: Sequence[Job], failed: Collection[str]) -> bool:
    """Return whether failures have left a round of timings without two arms to compare."""
    arms = [job for job in jobs if job.arm.role != "control"]
    left = [job for job in arms if job.digest not in failed]
    return all(job.is_timed for job in jobs) and len(left) < min(len(arms), 2)


def starting_together(batches: Sequence[Batch]) -> list[list[Batch]]:
    """Group the rounds that can start up at the same time, as start-up is most of a round.

    Each process needs a core and its memory. The first round goes alone: it fills the compilers'
    caches, and shows which arms fail.
    """
    groups: list[list[Batch]] = []
    for batch in batches:
        is_third = len(groups) > 1 and _same_round(groups[-2][0], groups[-1][0], batch)
        if is_third and _fit_together([job for one in (*groups[-1], batch) for job in one.jobs]):
            groups[-1].append(batch)
        else:
            groups.append([batch])
    return groups


def _same_round(*batches: Batch) -> bool:
    kinds = {
        frozenset((job.setting.name, job.world, job.arm.name, job.purpose) for job in batch.jobs)
        for batch in batches
    }
    return len(kinds) == 1


def _fit_together(jobs: Sequence[Job]) -> bool:
    has_cores = sum(job.world.processes for job in jobs) <= jobs[0].machine.hardware.cores
    return has_cores and sum(job.share_of_machine for job in jobs) <= 1


def _whole_rounds(timed: Sequence[Job], runs: Sequence[Run]) -> int:
    """Count the rounds that have every job.

    A round that was cut short is never completed later, as the machine has drifted since.
    """
    by_round = defaultdict(set)
    for run in runs:
        by_round[run.round].add(run.job_digest)
    wanted = {job.digest for job in timed}
    return sum(wanted <= present for present in by_round.values())
