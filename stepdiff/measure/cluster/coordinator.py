"""Runs jobs on several nodes: one torchrun on each, and all that they record on node 0.

Every node plans the same jobs by itself. Node 0 only names the next one, so no command, code or
secret travels between them.
"""

import contextlib
import re
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict, replace

from stepdiff.case import Project
from stepdiff.measure.cluster import shared_store
from stepdiff.measure.cluster.membership import Cluster, own_names
from stepdiff.measure.cluster.shared_store import NodeLost, SharedStore
from stepdiff.measure.environment import speed_variables
from stepdiff.measure.jobs import Job
from stepdiff.measure.launch import Launch
from stepdiff.measure.outcome import conclude, headline
from stepdiff.measure.progress import say
from stepdiff.records.errors import InputError
from stepdiff.records.run import Run, Status
from stepdiff.records.secrets import redact_mapping

GRACE_S = 10.0  # after one node's failure, for the others to write down their own
_RECORDING = re.compile(r"train\.node\d+\.log|(trace|snapshot)\.rank\d+(\.\w+)+")
_ECHO = re.compile(
    r"(closed|reset) by (remote )?peer|broken pipe|remote process exited|DistNetworkError", re.I
)


class Member(Struct):
    names: list[str]
    facts: dict[str, str]  # these must be the same on every node
    jobs: dict[str, str]  # a description, by fingerprint


class Order(Struct):
    fingerprint: str = ""  # none: that was all
    port: int = 0  # of torchrun's rendezvous


class Part(Struct):
    """One node's share of a run."""

    run: Run
    ended: int  # 1 for the node that ended first; the nodes' clocks need not agree
    files: dict[str, int]  # sizes, by name


class Coordinator:
    def __init__(self, nodes: SharedStore, jobs: Sequence[Job]) -> None:
        self.nodes = nodes
        self._jobs = {job.fingerprint: job for job in jobs}
        self._launches = 0
        own = _member(self._jobs)
        nodes.post(f"member/{nodes.cluster.node}", own)
        nodes.wait_for_all()
        members = [nodes.read(f"member/{node}", Member) for node in range(nodes.cluster.nodes)]
        self._hosts = {nodes.cluster.host, *(name for m in members for name in m.names)}
        for node, member in enumerate(members):
            if difference := _difference(member, members[0]):
                raise NodeLost(f"node {node} is not like node 0: {difference}")

    def lead(self, job: Job, folder: Path, round_id: int, if_lost: Callable[[Run], None]) -> Run:
        """Leaves every node's log and recordings in the folder."""
        # By the name that it had when the nodes met: its script may have been edited since.
        order = Order(next(name for name, own in self._jobs.items() if own is job), _free_port())
        self.nodes.post(self._next("order"), order)
        launch = Launch(job, folder, port=order.port)
        try:
            ended = self._see_through(launch)
            theirs = [self._collect(node, folder) for node in self.nodes.others]
        except NodeLost as lost:
            own = conclude(launch, round_id, self._hosts)
            if_lost(replace(own, status=Status.NODE_LOST, error=str(lost)))
            raise
        run = _whole([Part(conclude(launch, round_id, self._hosts), ended, {}), *theirs])
        self.nodes.post(self._key("outcome"), headline(run))
        return run

    def dismiss(self) -> None:
        self.nodes.post(self._next("order"), Order())

    def follow(self) -> None:
        node = self.nodes.cluster.node
        while (order := self.nodes.read(self._next("order"), Order)).fingerprint:
            with tempfile.TemporaryDirectory(prefix="stepdiff-") as scratch:
                launch = Launch(self._jobs[order.fingerprint], Path(scratch), port=order.port)
                ended = self._see_through(launch)
                run = conclude(launch, 0, self._hosts)
                files = {path.name: path.stat().st_size for path in launch.folder.iterdir()}
                self.nodes.post(self._key(f"part/{node}"), Part(run, ended, files))
                self.nodes.read(self._key(f"wanted/{node}"), bool)
                for name in filter(_RECORDING.fullmatch, files):
                    self.nodes.send_file(self._key(name), launch.folder / name)
            say(f"node {node}: {self.nodes.read(self._key('outcome'), str)}")

    def _see_through(self, launch: Launch) -> int:
        """NCCL would wait many minutes for a rank that has gone, so a failure stops every node."""
        deadline = float("inf")
        try:
            while not launch.has_ended() and time.monotonic() < deadline:
                if self.nodes.has(self._key("failed")):
                    deadline = min(deadline, time.monotonic() + GRACE_S)
                time.sleep(shared_store.POLL_S)
        finally:
            launch.kill()
        if launch.exit_code:
            self.nodes.post(self._key("failed"), True)
        return self.nodes.count(self._key("ended"))

    def _collect(self, node: int, folder: Path) -> Part:
        """Node by node, as the store keeps in memory what has not been fetched yet."""
        part = self.nodes.read(self._key(f"part/{node}"), Part)
        self.nodes.post(self._key(f"wanted/{node}"), True)
        for name in filter(_RECORDING.fullmatch, part.files):
            self.nodes.receive_file(self._key(name), folder / name, part.files[name])
        return part

    def _next(self, name: str) -> str:
        self._launches += 1
        return self._key(name)

    def _key(self, name: str) -> str:
        return f"{self._launches}/{name}"


@contextlib.contextmanager
def coordinator_for(cluster: Cluster, jobs: Sequence[Job]) -> Iterator[Coordinator]:
    say(f"node {cluster.node} of {cluster.nodes}, meeting at {cluster.endpoint(cluster.port)}")
    try:
        with shared_store.joined_store(cluster, shared_store.JOIN_S) as nodes:
            coordinator = Coordinator(nodes, jobs)
            yield coordinator
            if cluster.node == 0:
                coordinator.dismiss()
    except NodeLost as lost:
        raise InputError(
            f"{str(lost).rstrip('.')}. Finished runs are kept: mend this, and start every node"
            " again to resume."
        ) from lost


def _member(jobs: dict[str, Job]) -> Member:
    job = next(iter(jobs.values()))
    facts = {"case": job.case.name} | asdict(job.machine.used_by(job.world)) | job.machine.software
    facts |= redact_mapping(speed_variables({}))
    return Member(
        own_names(),
        {name: str(value) for name, value in facts.items()},
        {key: f"{job.arm.name}, {job.purpose} ({job.setting.name})" for key, job in jobs.items()},
    )


def _difference(member: Member, first: Member) -> str:
    for name in first.facts | member.facts:
        if (own := member.facts.get(name)) != (theirs := first.facts.get(name)):
            return f"its {name} is {own or 'missing'}, against {theirs or 'none'}"
    for fingerprint, job in first.jobs.items():
        if job not in member.jobs.values():
            return f"it was not asked to run {job}"
        if fingerprint not in member.jobs:
            return f"its script, arguments, patches or Megatron differ for {job}"
    return ""


def _whole(parts: Sequence[Part]) -> Run:
    runs = [part.run for part in parts]
    run = replace(
        runs[0],
        steps=min(run.steps for run in runs),
        stand_ins=list(dict.fromkeys(name for run in runs for name in run.stand_ins)),
        warnings=list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
        per_rank=[rank for run in runs for rank in run.per_rank],
    )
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
    return part.run.status == Status.STOPPED, bool(_ECHO.search(part.run.error)), part.ended


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return probe.getsockname()[1]


def refusing_together(cluster: Cluster, _project: Project) -> contextlib.AbstractContextManager:
    return shared_store.refusing_together(cluster)
