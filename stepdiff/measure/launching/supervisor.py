"""The program of the fork server, and of the supervisors that it forks.

Workers and their children start sessions of their own, so no process group holds them all. The
supervisor is their ancestor, and Linux hands it those whose parents have gone. Where a sandbox does
not, they are found by a mark in the environment that they inherit.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import shutil
import signal
import socket
import sys
import threading
import time
import traceback
import uuid
from collections.abc import Callable
from typing import NamedTuple

import psutil

TORCHRUN = "torch.distributed.run"
_MARK = "STEPDIFF_LAUNCH"
_PR_SET_CHILD_SUBREAPER = 36
_PATIENCE_S = 10.0  # for killed processes to give their memory back


class Order(NamedTuple):
    command: list[str]
    cwd: str
    env: dict[str, str]
    folder: str


def _serve(runner: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # nobody waits for the supervisors
    gc.disable()  # imports make little garbage, and a collection would copy every page in a fork
    while (message := socket.recv_fds(runner, 1, 2))[0]:
        (is_warm,), (line, log), *_ = message
        if is_warm:
            with contextlib.suppress(Exception):  # the launch meets it again, and logs it
                importlib.import_module(TORCHRUN)
        _fork(_supervise, line, log, is_warm)
        os.close(line)
        os.close(log)


def _fork(work: Callable[..., None], *args: object) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        work(*args)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def _supervise(descriptor: int, log: int, is_warm: bool) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for target, source in enumerate((os.open(os.devnull, os.O_RDONLY), log, log)):
        os.dup2(source, target)
    with contextlib.suppress(AttributeError):  # not Linux
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    line = socket.socket(fileno=descriptor)
    runner = line.makefile("rb")
    order = Order(*json.loads(runner.readline()))
    mark, runner_is_gone = uuid.uuid4().hex, threading.Event()
    child = _fork(_run, order._replace(env=order.env | {_MARK: mark}), descriptor, is_warm)

    def kill_when_told() -> None:
        if not runner.read(1):
            runner_is_gone.set()
        with contextlib.suppress(psutil.Error):
            process.kill()

    process = psutil.Process(child)  # which knows it from a later one of its number
    threading.Thread(target=kill_when_told, daemon=True).start()
    exit_code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    deadline = time.monotonic() + _PATIENCE_S
    while _kill_remaining(mark) and time.monotonic() < deadline:  # one may have forked meanwhile
        time.sleep(0.02)
    if runner_is_gone.is_set():
        shutil.rmtree(order.folder, ignore_errors=True)
    else:
        line.send(str(exit_code).encode())


def _run(order: Order, line: int, is_warm: bool) -> None:
    os.close(line)
    os.chdir(order.cwd)
    if not is_warm:
        os.execvpe(order.command[0], order.command, order.env)
    os.environ.clear()
    os.environ.update(order.env)
    importlib.import_module(TORCHRUN).main(order.command[3:])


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
    _serve(socket.socket(fileno=sys.stdin.fileno()))
