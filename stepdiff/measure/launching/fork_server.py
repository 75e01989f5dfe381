"""Runs a command, and ends every process that it started, even when the runner itself is killed."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from stepdiff.measure.launching import supervisor


class ForkServer:
    """The process that forks a supervisor for each launch.

    torchrun spends a third of a short run on importing torch, which is done here once. Its workers
    still start from nothing.
    """

    def __init__(self) -> None:
        self._process: subprocess.Popen | None = None

    @classmethod
    @contextlib.contextmanager
    def kept(cls) -> Iterator[None]:
        """Keep one server alive for all the launches in the block."""
        server = cls.shared()
        yield
        del server

    @classmethod
    def shared(cls) -> "ForkServer":
        """Return this process's server, which lives for as long as anyone holds it."""
        return _servers.setdefault(os.getpid(), cls())

    def fork(self, is_warm: bool, log: IO[bytes]) -> socket.socket:
        """Start a supervisor, and return the socket that leads to it."""
        if not self._process or self._process.poll() is not None:
            self._start()
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._line, [bytes([is_warm])], [theirs.fileno(), log.fileno()])
        return ours

    def _start(self) -> None:
        self._line, theirs = socket.socketpair()
        environment = os.environ | {"OMP_NUM_THREADS": "1"}  # a fork has no pool of threads
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", supervisor.__file__, supervisor.TORCHRUN],
                env=environment,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C is the runner's to handle
            )
        weakref.finalize(self, _end, self._process, self._line)


_servers: weakref.WeakValueDictionary[int, ForkServer] = weakref.WeakValueDictionary()


def _end(process: subprocess.Popen, line: socket.socket) -> None:
    line.close()
    process.kill()
    process.wait()


class SupervisedCommand:
    """A command that runs under a supervisor, which ends every process that it started.

    The supervisor acts when the command ends, or when the socket to it closes, as it does however
    the runner ends. If the runner was killed, it also removes `folder`, whose log is not scrubbed
    yet.
    """

    def __init__(
        self,
        command: list[str],
        cwd: Path,
        env: dict[str, str],
        log: IO[bytes],
        folder: Path,
        has_own_torch: bool = False,
    ) -> None:
        self.exit_code: int | None = None  # the command's, once all its processes have gone
        self._server = ForkServer.shared()
        is_warm = command[:3] == [sys.executable, "-m", supervisor.TORCHRUN] and not has_own_torch
        self._line = self._server.fork(is_warm, log)
        order = supervisor.Order(list(map(str, command)), str(cwd), env, str(folder))
        self._line.sendall(json.dumps(order).encode() + b"\n")

    def has_ended(self) -> bool:
        if self.exit_code is None and select.select([self._line], [], [], 0)[0]:
            self.reap()
        return self.exit_code is not None

    def reap(self) -> None:
        """Kill the command if it still runs, and wait until all its processes have gone."""
        if self.exit_code is None:
            with self._line:
                with contextlib.suppress(ConnectionError):  # it may have said its last word
                    self._line.send(b"the runner lives")
                try:
                    self.exit_code = int(self._line.recv(16))
                except (ConnectionResetError, ValueError):
                    self.exit_code = -signal.SIGKILL
            del self._server
