"""Waiting for what other processes do."""

import time

import psutil


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def hung_pids(project):
    """Those that the toy script wrote down before it hung."""
    pids = project.cases / "toy/pids"
    wait_until(pids.exists)
    return [int(pid) for pid in pids.read_text().split()]
