"""Runs batches of jobs, and stores each run as it ends."""

import time
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from tqdm import tqdm

from stepdiff.measure.cluster.coordinator import Coordinator
from stepdiff.measure.folders import Unfinished, locked
from stepdiff.measure.host.disturbance import GpuWatch
from stepdiff.measure.host.machine import usable_cores
from stepdiff.measure.host.shared_devices import with_true_devices
from stepdiff.measure.jobs import Job
from stepdiff.measure.launching.launch import Launch
from stepdiff.measure.launching.outcome import conclude, headline, unlaunched_run
from stepdiff.measure.progress import advance, progress_bar, say
from stepdiff.measure.scheduling.batches import Batch, is_left_alone, starting_together
from stepdiff.records.run import Run, StoredRun, save_run

LOST = ".lost"  # in the data folder: runs that a node's loss cut short, which are made again
_POLL_S = 0.02


class Runner:
    """Starts as many jobs together as the memory allows, as start-up costs more than the steps.

    Jobs that need a quiet machine then wait inside their first step, and take turns.
    """

    def __init__(
        self, data: Path, folder: Path, progress: tqdm, coordinator: Coordinator | None = None
    ) -> None:
        self.data = data
        self.folder = folder  # inside `data`
        self.progress = progress
        self.coordinator = coordinator
        self.made: list[StoredRun] = []
        self._round = 0
        self._live: dict[Launch, Unfinished] = {}
        self._early: list[dict[Launch, Unfinished]] = []  # of the rounds to come
        self._failed: set[str] = set()

    def run(self, batch: Batch, *later: Batch) -> None:
        """Run a batch. The `later` rounds start up with it, and wait until it has ended."""
        self.data.mkdir(parents=True, exist_ok=True)
        # Another runner on this data waits, rather than disturb a timing or be disturbed.
        with locked(self.data / ".lock", shared=not batch.needs_quiet):
            self._watch, before = GpuWatch(batch.jobs[0]), len(self.made)
            self._begin_round()
            try:
                queue, *queues = map(self._to_launch, (batch, *later))
                for jobs in queues:
                    self._early.append({})
                    self._early[-1].update(self._launch(job, takes_turns=True) for job in jobs)
                while queue or self._live:
                    if self.coordinator:
                        self._run_on_all_nodes(queue.pop(0), self.coordinator)
                    elif batch.needs_quiet:
                        self._take_turns(queue)
                    else:
                        self._keep_busy(queue)
                while self._early:
                    self._begin_round()
                    self._live = self._early.pop(0)
                    self._take_turns([])
            finally:
                for launch, unfinished in ChainMap(self._live, *self._early).items():
                    launch.kill()
                    unfinished.discard()
                self._live, self._early = {}, []
            self.made[before:] = self._watch.finish(self.made[before:])

    def _begin_round(self) -> None:
        self._round = max(self._round + 1, time.time_ns() // 10**6)

    def _to_launch(self, batch: Batch) -> list[Job]:
        jobs = [job for job in batch.jobs if job.digest not in self._failed]
        if is_left_alone(batch.jobs, self._failed):
            jobs = []
        self.progress.total -= len(batch.jobs) - len(jobs)
        return [job for job in jobs if not self._stored_without_launch(job)]

    def _run_on_all_nodes(self, job: Job, coordinator: Coordinator) -> None:
        unfinished = Unfinished(self.folder)

        def set_aside(run: Run) -> None:
            lost = self.data / LOST / run.case
            lost.mkdir(parents=True, exist_ok=True)
            self._store(run, unfinished, lost)

        try:
            self._store(coordinator.lead(job, unfinished.path, self._round, set_aside), unfinished)
        finally:
            unfinished.discard()

    def _take_turns(self, queue: list[Job]) -> None:
        while queue and self._has_room_for(queue[0]):
            self._start(queue.pop(0), takes_turns=True)
        started = ChainMap(self._live, *self._early)
        while [launch for launch in started if not (launch.has_ended() or launch.is_waiting)]:
            self._store_all_ended()
        while self._live:
            for launch in [launch for launch in self._live if launch.is_waiting]:
                self._run_one_turn(launch)
            self._store_all_ended()

    def _run_one_turn(self, launch: Launch) -> None:
        if launch in self._live:  # it may have been killed while it waited
            launch.give_turn()
        while launch in self._live and not self._has_given_way(launch):
            self._store_all_ended()

    def _has_given_way(self, launch: Launch) -> bool:
        """Return whether the launch has finished its turn, so that the next may begin.

        Saving a trace takes longer than recording it, and disturbs nobody if there is a spare core.
        """
        saving = sum(other.is_saving for other in self._live)
        return launch.is_waiting or (launch.is_saving and saving <= usable_cores() // 4)

    def _keep_busy(self, queue: list[Job]) -> None:
        for job in list(queue):
            busy = sum(launch.job.world.processes for launch in self._live)
            # One more than there are cores, as a launch begins with torchrun's import on just one.
            if self._has_room_for(job) and busy <= job.machine.hardware.cores:
                queue.remove(job)
                self._start(job, takes_turns=False)
        self._store_all_ended()

    def _store_all_ended(self) -> None:
        time.sleep(_POLL_S)
        for launch in [launch for launch in self._live if launch.has_ended()]:
            self._store(conclude(launch, self._round), self._live[launch])
            del self._live[launch]

    def _has_room_for(self, job: Job) -> bool:
        taken = sum(launch.job.share_of_machine for launch in self._live)
        return taken + job.share_of_machine <= 1

    def _start(self, job: Job, takes_turns: bool) -> None:
        self._live.update([self._launch(job, takes_turns)])

    def _launch(self, job: Job, takes_turns: bool) -> tuple[Launch, Unfinished]:
        unfinished = Unfinished(self.folder)
        return Launch(job, unfinished.path, takes_turns and job.share_of_machine < 1), unfinished

    def _stored_without_launch(self, job: Job) -> bool:
        if status := job.overlay.nothing_to_test:
            run = unlaunched_run(job, self._round, status)
            self._store(run, Unfinished(self.folder))
        return bool(status)

    def _store(self, run: Run, unfinished: Unfinished, folder: Path | None = None) -> None:
        seen = (s.run for s in reversed(self.made) if any(rank.device for rank in s.run.per_rank))
        run = with_true_devices(run, earlier=next(seen, None))
        run = replace(run, into_round_s=round(max(time.time() - self._round / 1000, 0), 1))
        run = self._watch.marked(run)
        save_run(run, unfinished.path)
        name = f"{run.world}-{run.setting}-{run.purpose}-{run.round}-{run.arm}"
        unfinished.finish_as((folder or self.folder) / name)
        if not run.ok:
            self._failed.add(run.job_digest)
        advance(self.progress, headline(run))
        for warning in run.warnings:
            if not any(warning in stored.run.warnings for stored in self.made):
                say(f"warning: {run.arm}: {warning}")
        self.made.append(StoredRun(run, (folder or self.folder) / name))


def run_batches(
    batches: Sequence[Batch], data: Path, folder: Path, coordinator: Coordinator | None = None
) -> list[StoredRun]:
    with progress_bar(folder.name, sum(len(batch.jobs) for batch in batches)) as progress:
        runner = Runner(data, folder, progress, coordinator)
        for together in [[one] for one in batches] if coordinator else starting_together(batches):
            runner.run(*together)
    return runner.made
