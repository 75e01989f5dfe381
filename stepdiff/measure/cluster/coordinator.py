"""Runs jobs on several nodes, with one torchrun on each.

Every node plans the same jobs by itself, and writes its own files into the shared project folder.
Node 0 only names the next job, and then puts those files together as one run.
"""

import contextlib
import os
import re
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import asdict, replace

from stepdiff.case import Project
from stepdiff.measure.cluster import meeting
from stepdiff.measure.cluster.meeting import Meeting, NodeLost, meeting_in
from stepdiff.measure.cluster.membership import Cluster
from stepdiff.measure.folders import is_visible, names_in
from stepdiff.measure.host.disturbance import GpuWatch
from stepdiff.measure.jobs import Job
from stepdiff.measure.launching.environment import speed_variables
from stepdiff.measure.launching.launch import Launch
from stepdiff.measure.launching.outcome import conclude, headline
from stepdiff.measure.progress import say
from stepdiff.probe.outputs.scratch import STOPPED
from stepdiff.records.errors import InputError
from stepdiff.records.run import Run, Status
from stepdiff.records.secrets import redact

GRACE_S = 10.0  # after one node's failure, for the others to write down their own
MEETINGS = ".nodes"  # in the project's data/local
_RECORDING = re.compile(r"train\.node\d+\.log|\w+\.rank\d+(\.\w+)+")
_LOST_PEER = re.compile(
    r"(closed|reset) by (remote )?peer|broken pipe|remote process exited|DistNetworkError", re.I
)


class Member(Struct):
    """What a node tells the others about itself when they meet."""

    names: list[str]
    facts: dict[str, str]  # these must be the same on every node
    jobs: dict[str, str]  # a description, by the job's digest


class Order(Struct):
    """Node 0's message that names the next job."""

    job_digest: str = ""  # none: that was all
    port: int = 0  # of torchrun's rendezvous
    folder: str = ""  # node 0's for this run, where all ranks' checkpoints go


class Part(Struct):
    """One node's share of a run."""

    run: Run
    ended: int  # how many nodes had ended before it; their clocks need not agree


class Coordinator:
    def __init__(self, nodes: Meeting, jobs: Sequence[Job]) -> None:
        self.nodes = nodes
        self._jobs = {job.digest: job for job in jobs}
        self._launches = 0
        own = _member(self._jobs)
        nodes.post(f"member.{nodes.cluster.node}", own)
        nodes.wait_for_all()
        members = [nodes.read(f"member.{node}", Member) for node in range(nodes.cluster.nodes)]
        self._hosts = {nodes.cluster.host, *(name for m in members for name in m.names)}
        for node, member in enumerate(members):
            if difference := _difference(member, members[0]):
                raise NodeLost(f"node {node} is not like node 0: {difference}")

    def lead(self, job: Job, folder: Path, round_id: int, if_lost: Callable[[Run], None]) -> Run:
        """Run a job on all nodes, and gather every node's log and recordings in `folder`."""
        # By the name that it had when the nodes met: its script may have been edited since.
        job_digest = next(name for name, own in self._jobs.items() if own is job)
        order = Order(job_digest, _free_port(), str(folder.absolute()))
        self.nodes.post(self._next("order"), order)
        launch = Launch(job, folder, port=order.port)
        try:
            ended = self._wait_for_end(launch)
            theirs = [self._collect(node, folder) for node in self.nodes.others]
        except NodeLost as lost:
            own = conclude(launch, round_id, self._hosts)
            if_lost(replace(own, status=Status.NODE_LOST, error=str(lost)))
            raise
        run = _joined_run([Part(conclude(launch, round_id, self._hosts), ended), *theirs])
        self.nodes.post(self._key("outcome"), redact(headline(run)))
        return run

    def dismiss(self) -> None:
        self.nodes.post(self._next("order"), Order())

    def follow(self) -> None:
        """Run the jobs that node 0 names, until it has no more."""
        node = self.nodes.cluster.node
        while (order := self.nodes.read(self._next("order"), Order)).job_digest:
            if not is_visible(Path(order.folder)):
                raise InputError(
                    f"it does not see node 0's {Path(order.folder).parent}; the data folder must be"
                    " on a shared file system, at the same path on every node"
                )
            job, folder = self._jobs[order.job_digest], self._folder_of(node)
            folder.mkdir()
            watch = GpuWatch(job)
            launch = Launch(job, folder, port=order.port, scratch_in=order.folder)
            ended = self._wait_for_end(launch)
            watch.look()
            run = watch.marked(conclude(launch, 0, self._hosts))
            self.nodes.post(self._key(f"part.{node}"), redact(Part(run, ended)))
            say(f"node {node}: {self.nodes.read(self._key('outcome'), str)}")

    def _wait_for_end(self, launch: Launch) -> int:
        """Wait for this node's launch to end, and return how many nodes ended before it.

        NCCL would wait many minutes for a rank that has gone, so one node's failure stops every
        node.
        """
        deadline = float("inf")
        try:
            while not launch.has_ended() and time.monotonic() < deadline:
                if self._key("failed") in self.nodes.posted():
                    deadline = min(deadline, time.monotonic() + GRACE_S)
                time.sleep(meeting.POLL_S)
        finally:
            launch.kill()
        earlier = sum(name.startswith(self._key("ended.")) for name in self.nodes.posted())
        self.nodes.post(self._key(f"ended.{self.nodes.cluster.node}"), True)
        if launch.exit_code:
            self.nodes.post(self._key("failed"), True)
        return earlier

    def _collect(self, node: int, folder: Path) -> Part:
        part = self.nodes.read(self._key(f"part.{node}"), Part)
        for name in filter(_RECORDING.fullmatch, names_in(self._folder_of(node))):
            shutil.move(self._folder_of(node) / name, folder / name)
        shutil.rmtree(self._folder_of(node), ignore_errors=True)
        return part

    def _folder_of(self, node: int) -> Path:
        return self.nodes.folder / self._key(f"node{node}")

    def _next(self, name: str) -> str:
        self._launches += 1
        return self._key(name)

    def _key(self, name: str) -> str:
        return f"{self._launches}.{name}"


@contextlib.contextmanager
def coordinator_for(cluster: Cluster, jobs: Sequence[Job]) -> Iterator[Coordinator]:
    place = Project(jobs[0].case.folder.parents[1]).local / MEETINGS
    say(f"node {cluster.node} of {cluster.nodes}, meeting in {place}, which all must share")
    try:
        with meeting_in(place, cluster, meeting.JOIN_S) as nodes:
            coordinator = Coordinator(nodes, jobs)
            yield coordinator
            if cluster.node == 0:
                coordinator.dismiss()
    except NodeLost as lost:
        raise InputError(
            f"{str(lost).rstrip('.')}. Finished runs are kept: mend this, and start every node"
            " again to resume."
        ) from lost


@contextlib.contextmanager
def refusing_together(cluster: Cluster, project: Project) -> Iterator[None]:
    """Tell the other nodes of an InputError in the block, so that they do not wait for us."""
    try:
        yield
    except InputError as error:
        if cluster.nodes > 1:
            say(f"node {cluster.node} cannot take part, and tells the others")
            joining = meeting_in(project.local / MEETINGS, cluster, meeting.SILENCE_S)
            with contextlib.suppress(InputError, OSError), joining:
                raise error
        raise


def _member(jobs: dict[str, Job]) -> Member:
    job = next(iter(jobs.values()))
    facts = {"case": job.case.name} | asdict(job.machine.used_by(job.world)) | job.machine.software
    facts |= redact(speed_variables({}))
    return Member(
        _own_names(),
        {name: str(value) for name, value in facts.items()},
        {key: f"{job.arm.name}, {job.purpose} ({job.setting.name})" for key, job in jobs.items()},
    )


def _difference(member: Member, first: Member) -> str:
    """Say how a node differs from node 0, or return "" if it does not."""
    for name in first.facts | member.facts:
        if (own := member.facts.get(name)) != (theirs := first.facts.get(name)):
            return f"its {name} is {own or 'missing'}, against {theirs or 'none'}"
    for job_digest, job in first.jobs.items():
        if job not in member.jobs.values():
            return f"it was not asked to run {job}"
        if job_digest not in member.jobs:
            return f"its script, arguments, patches or Megatron differ for {job}"
    return ""


def _joined_run(parts: Sequence[Part]) -> Run:
    """Join the nodes' parts into one run, which has the error of the node that failed first."""
    runs = [part.run for part in parts]
    run = replace(
        runs[0],
        steps=min(run.steps for run in runs),
        stand_ins=list(dict.fromkeys(name for run in runs for name in run.stand_ins)),
        warnings=list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
        per_rank=[rank for run in runs for rank in run.per_rank],
        disturbed=next((run.disturbed for run in runs if run.disturbed), ""),
    )
    if run.error.startswith(STOPPED):  # node 0 has read every rank's reason
        return run
    if failed := [node for node, own in enumerate(runs) if not own.ok]:
        node = min(failed, key=lambda node: _distance_from_the_cause(parts[node]))
        return replace(run, status=runs[node].status, error=f"node {node}: {runs[node].error}")
    for node, own in enumerate(runs):
        # A pipeline's stages need not all import the same packages.
        for name in sorted(own.versions.keys() & run.versions.keys()):
            if own.versions[name] != run.versions[name]:
                error = f"node {node}: {name} is {own.versions[name]}, against {run.versions[name]}"
                return replace(run, status=Status.WRONG_VERSION, error=error)
    return run


def _distance_from_the_cause(part: Part) -> tuple[bool, bool, int]:
    return part.run.status == Status.STOPPED, bool(_LOST_PEER.search(part.run.error)), part.ended


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def _own_names() -> list[str]:
    """List every name and address by which a log may mention this machine."""
    host = socket.gethostname()
    addresses = [
        address.address.partition("%")[0]
        for interface in psutil.net_if_addrs().values()
        for address in interface
        if address.family in (socket.AF_INET, socket.AF_INET6)
    ]
    names = [host, host.partition(".")[0], socket.getfqdn(), os.environ.get("SLURMD_NODENAME", "")]
    return [*names, *addresses]
