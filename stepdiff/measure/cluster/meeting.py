"""The nodes of a cluster, joined for one case through a folder that they all see.

A message is a file that is written once, and is looked for by listing the folder. A node shows that
it lives by making a file grow. So nothing depends on a file's date, or on another node's clock.
"""

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec
import psutil

from stepdiff.measure.cluster.membership import Cluster
from stepdiff.measure.folders import Unfinished, names_in
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.secrets import redact
from stepdiff.records.stored import written_whole

JOIN_S = 900.0  # a node may first have to build its overlays
JOIN_ON_OWN_DISK_S = 120.0  # such a disk is shared only if this node happens to serve it
SILENCE_S = 60.0
POLL_S = 0.2
_BEAT_S = 0.5
_OWN_DISKS = ("ext3", "ext4", "xfs", "btrfs", "zfs", "overlay", "tmpfs")
_FAILURE = "failure"

T = TypeVar("T")


class NodeLost(InputError):
    """A node cannot go on. That is the cluster's fault, and so no result of an arm."""


class Meeting:
    """Passes messages between nodes. Every wait ends once any node fails or falls silent."""

    def __init__(self, cluster: Cluster, place: Path, patience_s: float) -> None:
        place.mkdir(parents=True, exist_ok=True)
        self.cluster = cluster
        self.others = [node for node in range(cluster.nodes) if node != cluster.node]
        self._place = place
        self._patience_s = min(patience_s, JOIN_ON_OWN_DISK_S if _is_own_disk(place) else JOIN_S)
        self._deadline = time.monotonic() + self._patience_s
        self._lost: list[int] = []
        self._over = threading.Event()
        self._own = None if cluster.node else Unfinished(place)
        self.folder = self._own.path if self._own else self._find_node_0()
        (self.folder / self._pulse(cluster.node)).touch()
        self._heart = threading.Thread(target=self._beat_and_listen, daemon=True)
        self._heart.start()

    def post(self, name: str, value: object) -> None:
        with written_whole(self.folder / name) as unfinished:
            unfinished.write_bytes(msgspec.json.encode(value))

    def posted(self) -> set[str]:
        """Return the names of the messages so far. Raise NodeLost if any node cannot go on."""
        if _FAILURE in (names := self._names()):
            raise NodeLost(self._load(_FAILURE, str))
        if self._lost or not names:
            node = self._lost[0] if self._lost else 0
            raise NodeLost(f"node {node} stopped answering: it was killed, or cut off")
        return names

    def read(self, name: str, kind: type[T]) -> T:
        while name not in self.posted():
            time.sleep(POLL_S)
        return self._load(name, kind)

    def wait_for_all(self) -> None:
        seats = {self._pulse(node): node for node in self.others}
        while absent := sorted(seats[seat] for seat in seats.keys() - self.posted()):
            if not self.cluster.node and time.monotonic() > self._deadline:
                self._lost += absent
                raise self._not_met(absent[0])
            time.sleep(POLL_S)

    def leave(self, failure: str) -> None:
        with contextlib.suppress(OSError):
            if failure and (names := self._names()) and _FAILURE not in names:
                self.post(_FAILURE, redact(failure))
            deadline = time.monotonic() + SILENCE_S
            while self._own and self._still_here() and time.monotonic() < deadline:
                time.sleep(POLL_S)  # node 0 removes the folder, so it leaves last
        self._over.set()
        self._heart.join(SILENCE_S)
        with contextlib.suppress(OSError):
            (self.folder / f"left.{self.cluster.node}").touch()
        if self._own:
            self._own.discard()

    def _still_here(self) -> list[int]:
        names = self._names()
        return [n for n in self.others if f"left.{n}" not in names and n not in self._lost]

    def _names(self) -> set[str]:
        try:
            return names_in(self.folder)
        except FileNotFoundError:
            return set()

    def _load(self, name: str, kind: type[T]) -> T:
        return msgspec.json.decode((self.folder / name).read_bytes(), type=kind)

    def _find_node_0(self) -> Path:
        """Return the folder whose node 0 has our endpoint, lives, and has not met this node yet."""
        first, own = self._pulse(0), self._pulse(self.cluster.node)
        beats: dict[Path, int] = {}
        while time.monotonic() < self._deadline:
            for folder in self._place.iterdir():
                with contextlib.suppress(OSError):  # it is another job's, or has just been removed
                    if first in (names := names_in(folder)) and own not in names:
                        now = _beats_in(folder / first)
                        if beats.setdefault(folder, now) < now:
                            return folder
            time.sleep(POLL_S)
        raise self._not_met(0)

    def _not_met(self, node: int) -> NodeLost:
        return NodeLost(
            f"node {node} did not appear in {self._place} within {self._patience_s:g} s. Every node"
            " must be started once, with the same endpoint, in one project folder on a file system"
            " that they all share"
        )

    def _pulse(self, node: int) -> str:
        """Return the name of the node's growing file. The endpoint in it tells jobs apart."""
        return f"pulse.{digest(self.cluster.host, self.cluster.port)}.{node}"

    def _beat_and_listen(self) -> None:
        """Show that this node lives, and note the nodes that have fallen silent.

        Silence is counted in our own beats, so that a stall of the file server loses no node.
        """
        heard: dict[int, int] = {}
        missed: Counter[int] = Counter()
        while not self._over.wait(_BEAT_S):
            with contextlib.suppress(OSError):  # the main thread finds that out by itself
                with (self.folder / self._pulse(self.cluster.node)).open("ab") as pulse:
                    pulse.write(b".")
                names = self._names()
                for node in [0] if self.cluster.node else self._still_here():
                    if self._pulse(node) in names:
                        beats = _beats_in(self.folder / self._pulse(node))
                        missed[node] = missed[node] + 1 if heard.get(node) == beats else 0
                        heard[node] = beats
                        if missed[node] * _BEAT_S > SILENCE_S:
                            self._lost.append(node)


def _beats_in(pulse: Path) -> int:
    with pulse.open("rb") as opened:  # NFS asks the server on an open, but not on a stat
        return os.fstat(opened.fileno()).st_size


def _is_own_disk(folder: Path) -> bool:
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    return next((kinds[top] for top in folder.resolve().parents if top in kinds), "") in _OWN_DISKS


@contextlib.contextmanager
def meeting_in(place: Path, cluster: Cluster, patience_s: float) -> Iterator[Meeting]:
    """Join the other nodes. An error that ends the block is passed on to them."""
    meeting, failure = Meeting(cluster, place, patience_s), ""
    try:
        yield meeting
    except BaseException as error:
        why = "it was interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
        failure = why if isinstance(error, NodeLost) else f"node {cluster.node} failed: {why}"
        raise
    finally:
        meeting.leave(failure)
