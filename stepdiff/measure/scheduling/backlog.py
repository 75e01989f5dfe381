"""Works out which runs some jobs still need, given the runs in their folder."""

import contextlib
from pathlib import Path

from stepdiff.case import Case, Project
from stepdiff.measure.jobs import Job
from stepdiff.measure.reuse.stored_runs import Reusable, failures_to_retry
from stepdiff.measure.scheduling.batches import Batch, batches_for
from stepdiff.measure.scheduling.estimate import estimated_seconds
from stepdiff.records.errors import InputError
from stepdiff.records.run import Run, load_runs


class Backlog:
    """The runs to reuse, to set aside and to make.

    It changes nothing on disk, so that `stepdiff doctor` can use it too.
    """

    def __init__(
        self, jobs: list[list[Job]], case: Case, data: Path, remeasure: bool, subfolder: str = ""
    ) -> None:
        self._case, self._folder = case, data / case.name / subfolder
        reusable = Reusable((job for stage in jobs for job in stage), self._folder)
        matching = reusable.stored()
        spoilt = [one for one in matching if reusable.must_be_remade(one.run)]
        stored = [one for one in matching if one not in spoilt]
        # A search over versions, which has a subfolder, expects errors and meets each many times.
        doubted = failures_to_retry(stored, reusable, case, data, trust_errors=bool(subfolder))
        # A search may still hold a spoilt run, and no report shows it there.
        self.outdated = matching if remeasure else doubted if subfolder else doubted + spoilt
        self.reused = [one for one in stored if one not in self.outdated]
        # A timing that has only ever failed is tried alone. Its rounds are made if that goes well.
        only_failed = {s.run.job_digest for s in doubted} - {s.run.job_digest for s in self.reused}
        self.retries = [
            Batch([job])
            for stage in jobs
            for job in stage
            if job.is_timed and not remeasure and job.digest in only_failed
        ]
        retried = {batch.jobs[0].digest for batch in self.retries}
        finished = [s.run for s in stored if s in self.reused or s.run.job_digest in retried]
        self.batches = [b for stage in jobs for b in batches_for(stage, finished, case.rounds)]

    @property
    def jobs(self) -> list[Job]:
        return [job for batch in (*self.retries, *self.batches) for job in batch.jobs]

    @property
    def estimated_seconds(self) -> float:
        """The time that the runs will take, by this machine's runs or by recorded GPU runs."""
        recorded = Project(self._case.folder.parents[1]).data / self._case.name
        on_gpus = [run for run in _readable_runs(recorded) if run.where.devices != "none"]
        batches = [*self.retries, *self.batches]
        return estimated_seconds(batches, _readable_runs(self._folder), on_gpus)


def _readable_runs(folder: Path) -> list[Run]:
    with contextlib.suppress(InputError):  # the report names a damaged one
        return [stored.run for stored in load_runs(folder)]
    return []
