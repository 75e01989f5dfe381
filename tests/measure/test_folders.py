"""Locks and unfinished folders, under the rules of the file systems that clusters have."""

import errno
import fcntl
import os
import socket
import tempfile

import portalocker
import pytest
from toy import commit, core_source, make_project, use_upstream

from stepdiff.cli import main
from stepdiff.measure.folders import Unfinished, locked

CASE = 'script = "train.py"\nmegatron = "main"\n[arms.baseline]\n[arms.candidate]\nargs = "-x"\n'


def nfs4(descriptor, flags):
    mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    return errno.EBADF * (mode == (os.O_WRONLY if flags & fcntl.LOCK_SH else os.O_RDONLY))


@pytest.fixture(
    params=[nfs4, lambda *_: errno.ENOLCK, lambda *_: errno.ENOSYS],
    ids=["NFSv4", "NFS without lockd", "Lustre without flock"],
)
def mount(request, tmp_path, monkeypatch):
    (folder := tmp_path / "mount").mkdir()

    def flock(descriptor, flags):
        is_on_it = str(folder) in os.readlink(f"/proc/self/fd/{descriptor}")  # noqa: PTH115
        if code := is_on_it and request.param(descriptor, flags):
            raise OSError(code, os.strerror(code))
        fcntl.flock(descriptor, flags)

    monkeypatch.setattr(portalocker.portalocker, "LOCKER", flock)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return folder


def test_a_project_on_a_clusters_disk_works(mount, tmp_path, monkeypatch):
    commit(use_upstream(monkeypatch, tmp_path)[0], {"megatron/core/__init__.py": core_source(1)})
    monkeypatch.chdir(make_project(mount, CASE).root)
    assert main(["doctor", "--world", "cpu"]) == 0
    with locked(mount / "lock", shared=True), pytest.raises(BlockingIOError):
        locked(mount / "lock", wait=False)


def test_only_a_folder_that_is_known_to_be_abandoned_is_removed(mount, monkeypatch):
    def without_its_lock():
        unfinished = Unfinished(mount / "runs")
        unfinished._lock.close()
        return unfinished.path

    with monkeypatch.context() as elsewhere:  # a mount may keep each machine's locks apart
        elsewhere.setattr(socket, "gethostname", lambda: "another-node")
        theirs = without_its_lock()
    without_its_lock()
    in_use, later = Unfinished(mount / "runs"), Unfinished(mount / "runs")
    assert set((mount / "runs").iterdir()) == {theirs, in_use.path, later.path}
    in_use.discard()
    later.discard()
