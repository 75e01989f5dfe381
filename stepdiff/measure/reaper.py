"""Runs a command, and ends every process that it started, even when the runner itself is killed.

Workers and their children start sessions of their own, so no process group holds them all. The
reaper is their ancestor, and Linux hands it those whose parents have gone. Where a sandbox does
not, they are found by a mark in the environment that they inherit.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path
from typing import IO

import psutil

_MARK = "STEPDIFF_LAUNCH"
_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE_S = 10.0  # for killed processes to give their memory back


class Reaper:
    """A small process that acts when the command ends, or when its pipe closes, as it does however
    the runner ends. If the runner was killed, it also removes `folder`, whose log is not scrubbed.
    """

    def __init__(
        self, command: list[str], cwd: Path, env: dict[str, str], log: IO[bytes], folder: Path
    ) -> None:
        self.exit_code: int | None = None  # the command's, once all its processes have gone
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, folder, *command],
            cwd=cwd,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # Ctrl-C is the runner's to handle
        )

    def has_ended(self) -> bool:
        if self._process.poll() is not None:
            self.reap()
        return self.exit_code is not None

    def reap(self) -> None:
        if self.exit_code is None:
            said = self._process.communicate(b"the runner lives")[0].split()
            self.exit_code = self._process.returncode or int(said[-1])


def _supervise(folder: str, command: list[str]) -> None:
    with contextlib.suppress(AttributeError):  # not Linux
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    mark, runner_is_gone = uuid.uuid4().hex, threading.Event()
    child = subprocess.Popen(
        command, env=os.environ | {_MARK: mark}, stdin=subprocess.DEVNULL, stdout=sys.stderr
    )

    def kill_when_told() -> None:
        if not os.read(sys.stdin.fileno(), 64):
            runner_is_gone.set()
        child.kill()

    threading.Thread(target=kill_when_told, daemon=True).start()
    exit_code = child.wait()
    deadline = time.monotonic() + _PATIENCE_S
    while _kill_remaining(mark) and time.monotonic() < deadline:  # one may have forked meanwhile
        time.sleep(0.02)
    if runner_is_gone.is_set():
        shutil.rmtree(folder, ignore_errors=True)
    else:
        print(exit_code)


def _kill_remaining(mark: str) -> bool:
    descendants, found = psutil.Process().children(recursive=True), False
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process in descendants or process.environ().get(_MARK) == mark:
                process.kill()
                found = True
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return found


if __name__ == "__main__":
    _supervise(sys.argv[1], sys.argv[2:])
