import os
from pathlib import Path

import pytest

from stepdiff.measure.launching.fork_server import ForkServer

# For the hundreds of processes that the tests launch.
_paths = [str(Path(__file__).with_name("quick_start")), os.environ.get("PYTHONPATH")]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))


@pytest.fixture(scope="session", autouse=True)
def one_fork_server():
    with ForkServer.kept():
        yield


@pytest.fixture
def forked_workers(monkeypatch):
    """See quick_start/forked_workers.py."""
    monkeypatch.setenv("TESTS_FORK_WORKERS", "1")
