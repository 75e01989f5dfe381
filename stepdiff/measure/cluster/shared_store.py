"""The nodes of a cluster, joined for one case through torch.distributed's store on node 0."""

import contextlib
import os
import threading
import time
from collections.abc import Iterator
from datetime import timedelta
from multiprocessing import TimeoutError as NoAnswer
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import msgspec

from stepdiff.measure.cluster.membership import ENDPOINT, Cluster
from stepdiff.measure.progress import say
from stepdiff.records.errors import InputError

JOIN_S = 900.0  # a node may first have to build its overlays
SILENCE_S = 60.0
POLL_S = 0.2
_BEAT_S = 1.0
_CHUNK_BYTES = 4 * 2**20  # the store refuses a value over 8 MiB
_FAILURE = "failure"

T = TypeVar("T")


class NodeLost(InputError):
    """A node cannot go on. That is the cluster's fault, and so no result of an arm."""


class SharedStore:
    """Every wait ends as soon as any node has failed or fallen silent."""

    def __init__(self, cluster: Cluster, patience_s: float) -> None:
        self.cluster = cluster
        self.others = [node for node in range(cluster.nodes) if node != cluster.node]
        self._deadline = time.monotonic() + patience_s
        self._over = threading.Event()
        self._lost: set[int] = set()
        self._store = self._join() if cluster.node else self._host()
        self._caller = ThreadPool(1)  # a call to a store whose machine has frozen never returns
        self._pulse = threading.Thread(
            target=self._beat if cluster.node else self._listen, daemon=True
        )
        self._pulse.start()

    def post(self, key: str, value: object) -> None:
        self._call("set", key, msgspec.json.encode(value))

    def has(self, key: str) -> bool:
        if self._call("check", [_FAILURE]):
            raise NodeLost(self._call("get", _FAILURE).decode(errors="replace"))
        return self._call("check", [key])

    def read(self, key: str, kind: type[T]) -> T:
        return msgspec.json.decode(self._wait_for(key), type=kind)

    def count(self, key: str) -> int:
        """How many nodes have come here, this one included."""
        return self._call("add", key, 1)

    def wait_for_all(self) -> None:
        while absent := [node for node in self.others if not self.has(f"seat/{node}")]:
            if time.monotonic() > self._deadline:
                self._lost.update(absent)
                raise NodeLost(f"node {absent[0]} did not join within {JOIN_S:g} s")
            time.sleep(POLL_S)

    def send_file(self, key: str, path: Path) -> None:
        with path.open("rb") as file:
            for number in range(path.stat().st_size // _CHUNK_BYTES + 1):
                self._call("set", f"{key}/{number}", file.read(_CHUNK_BYTES))

    def receive_file(self, key: str, path: Path, size: int) -> None:
        with path.open("xb") as file:
            for number in range(size // _CHUNK_BYTES + 1):
                file.write(self._wait_for(f"{key}/{number}"))
                self._call("delete_key", f"{key}/{number}")

    def leave(self, failure: str) -> None:
        with contextlib.suppress(NodeLost):
            if failure:
                self._call("compare_set", _FAILURE, "", failure)  # the first failure stands
            if not self.cluster.node:  # the store ends with node 0, so it leaves last
                self._see_others_off()
            self._over.set()
            self._pulse.join(_BEAT_S)
            self._call("set", f"left/{self.cluster.node}", "")
        self._over.set()
        self._caller.terminate()
        self._store = None

    def _see_others_off(self) -> None:
        deadline = time.monotonic() + SILENCE_S
        while time.monotonic() < deadline and not self._call(
            "check", [f"left/{node}" for node in self.others if node not in self._lost]
        ):
            time.sleep(POLL_S)

    def _wait_for(self, key: str) -> bytes:
        while not self.has(key):
            time.sleep(POLL_S)
        return self._call("get", key)

    def _call(self, method: str, *args: object) -> Any:
        if 0 not in self._lost:
            with contextlib.suppress(RuntimeError, NoAnswer):
                return self._caller.apply_async(getattr(self._store, method), args).get(SILENCE_S)
        self._lost.add(0)
        raise NodeLost("node 0 stopped answering: it was killed, or cut off")

    def _host(self) -> Any:
        try:
            return _store(self.cluster)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            where = self.cluster.endpoint(self.cluster.port)
            raise InputError(
                f"node 0 cannot listen at {where} ({cause}). Give every node a free port in"
                f" {ENDPOINT}."
            ) from error

    def _join(self) -> Any:
        why = "nothing answers there"
        while time.monotonic() < self._deadline:
            with contextlib.suppress(RuntimeError):
                store = _store(self.cluster)
                if store.add(f"seat/{self.cluster.node}", 1) == 1:
                    return store
                # Or else it is the store for the previous case, which is about to end.
                why = f"there is another node {self.cluster.node}"
            time.sleep(POLL_S)
        raise NodeLost(f"cannot join node 0 at {self.cluster.endpoint(self.cluster.port)}: {why}")

    def _beat(self) -> None:
        with contextlib.suppress(RuntimeError):  # the main thread finds that out by itself
            while not self._over.wait(_BEAT_S):
                self._store.add(f"beat/{self.cluster.node}", 1)

    def _listen(self) -> None:
        self._store.add("seat/0", 1)
        heard: dict[int, tuple[int, float]] = {}
        while not self._over.wait(_BEAT_S):
            for node in self.others:
                if not self._store.check([f"seat/{node}"]) or self._store.check([f"left/{node}"]):
                    continue
                beats, now = self._store.add(f"beat/{node}", 0), time.monotonic()
                if node not in heard or heard[node][0] != beats:
                    heard[node] = beats, now
                elif now - heard[node][1] > SILENCE_S:
                    self._lost.add(node)
                    silent = f"node {node} stopped answering: it was killed, or cut off"
                    self._store.compare_set(_FAILURE, "", silent)


def _store(cluster: Cluster) -> Any:
    # Read once, on import. Otherwise torch prints a C++ stack for every try to connect.
    with patch.dict(os.environ, TORCH_CPP_LOG_LEVEL="FATAL"):
        from torch.distributed import TCPStore

    return TCPStore(
        cluster.host,
        cluster.port,
        is_master=cluster.node == 0,
        timeout=timedelta(seconds=5),
        wait_for_workers=False,
    )


@contextlib.contextmanager
def joined_store(cluster: Cluster, patience_s: float) -> Iterator[SharedStore]:
    """Whatever ends the block early is passed on to the other nodes."""
    store, failure = SharedStore(cluster, patience_s), ""
    try:
        yield store
    except BaseException as error:
        why = "it was interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
        failure = why if isinstance(error, NodeLost) else f"node {cluster.node} failed: {why}"
        raise
    finally:
        store.leave(failure)


@contextlib.contextmanager
def refusing_together(cluster: Cluster) -> Iterator[None]:
    """The other nodes learn why this one cannot take part, instead of waiting for it."""
    try:
        yield
    except InputError as error:
        if cluster.nodes > 1:
            say(f"node {cluster.node} cannot take part, and tells the others")
            with contextlib.suppress(InputError, ImportError), joined_store(cluster, SILENCE_S):
                raise error
        raise
