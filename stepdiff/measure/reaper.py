"""Ends every process of a launch, even when the runner itself is killed.

Workers and their children start sessions of their own, so no process group holds them all.
They do all inherit the launch's mark, in an environment variable.
"""

import contextlib
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import psutil

_MARK = "STEPDIFF_LAUNCH"


class Reaper:
    """A small process that acts when its pipe closes, as it does however the runner ends.

    If the runner was killed, it also removes `folder`, whose log has not been scrubbed yet.
    """

    def __init__(self, folder: Path) -> None:
        self.environment = {_MARK: uuid.uuid4().hex}
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, self.environment[_MARK], folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def reap(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(b"the runner lives")


def _kill_marked(mark: str) -> bool:
    found = False
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get(_MARK) == mark:
                process.kill()
                found = True
    return found


if __name__ == "__main__":
    runner_lives = sys.stdin.read()
    for _ in range(100):  # one may have forked meanwhile
        if not _kill_marked(sys.argv[1]):
            break
    if not runner_lives:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
