"""Decides which stored runs are reused and which are made again, and tells the user."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from stepdiff.case.model import Case
from stepdiff.measure.jobs import Job
from stepdiff.measure.reuse.inputs import InputStore
from stepdiff.probe.outputs.scratch import STOPPED
from stepdiff.records.run import Run, Status, StoredRun, load_runs
from stepdiff.records.wording import counted

SUPERSEDED = ".superseded"  # in the data folder
# What the machine did to a run, or lacked, and may not the next time.
_TRANSIENT = re.compile(
    r"killed by signal|\b(OS|IO|Import|ModuleNotFound|FileNotFound|Permission|Timeout|BrokenPipe"
    r"|Connection\w*|Dist\w+)Error|\[Errno \d+\]|NCCL|ECC error|busy or unavailable"
    rf"|^{STOPPED}"
)
_MAY_BE_THE_MACHINES = (Status.TIMED_OUT, Status.OUT_OF_MEMORY)


class Reusable:
    """Tells which runs were made for some jobs, from inputs that are still the same."""

    def __init__(self, jobs: Iterable[Job], folder: Path) -> None:
        self._folder = folder
        jobs = list(jobs)
        by_setting = {job.setting.name: job for job in jobs}
        self._stores = {name: InputStore(job, folder) for name, job in by_setting.items()}
        self._wanted = {job.digest for job in jobs}

    def matches(self, run: Run) -> bool:
        return run.job_digest in self._wanted and not self._stores[run.setting].has_changed(run)

    def stored(self) -> list[StoredRun]:
        return [stored for stored in load_runs(self._folder) if self.matches(stored.run)]

    def must_be_remade(self, run: Run) -> bool:
        """Return whether a run that matches must be made again all the same."""
        return bool(run.disturbed) or self._stores[run.setting].is_in_doubt(run)


def failures_to_retry(
    runs: Sequence[StoredRun], reusable: Reusable, case: Case, data: Path, trust_errors: bool
) -> list[StoredRun]:
    """Return the failed runs that deserve another try.

    A failure is believed once it has happened twice, unless it looks like the machine's fault. With
    `trust_errors`, an error that the code raised is believed the first time.
    """
    failures = [stored for stored in runs if not stored.run.ok and stored.run.command]
    earlier = load_runs(data / SUPERSEDED / case.name) if failures else []
    seen = {(s.run.job_digest, s.run.status) for s in earlier if reusable.matches(s.run)}

    def stands(run: Run) -> bool:
        has_more_time = run.status == Status.TIMED_OUT and run.seconds + 0.1 < case.timeout_s
        if has_more_time or _TRANSIENT.search(run.error):
            return False
        is_trusted = trust_errors and run.status not in _MAY_BE_THE_MACHINES
        return is_trusted or (run.job_digest, run.status) in seen

    return [stored for stored in failures if not stands(stored.run)]


def set_aside(runs: Iterable[StoredRun], case: Case, data: Path) -> None:
    """Move runs to where no report looks for them. They are not deleted."""
    folder = data / SUPERSEDED / case.name
    for stored in runs:
        folder.mkdir(parents=True, exist_ok=True)
        stored.folder.rename(folder / stored.folder.name)


def reuse_note(runs: Sequence[StoredRun]) -> str:
    if not runs:
        return ""
    dates = [stored.run.date[:16].replace("T", " ") for stored in runs]
    when = " to ".join(dict.fromkeys([min(dates), max(dates)]))
    failed = sum(not stored.run.ok for stored in runs)
    return (
        f"Reused from {when} UTC: {counted(len(runs), 'run')}"
        + (f", of which {failed} failed" if failed else "")
        + ". To measure again, give `--remeasure`, or `-p remeasure true` to the notebook."
    )
