"""Faults as someone meets them who runs papermill."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from lab import Lab, skip_drawing
from processes import hung_pids, is_gone, wait_until
from toy import commit, core_source, make_project, use_upstream

import stepdiff
from stepdiff.case import Request
from stepdiff.records.errors import InputError
from stepdiff.records.run import load_runs
from stepdiff.workflows.investigate import Investigation, investigate

pytestmark = pytest.mark.usefixtures("forked_workers")

ROOT = Path(__file__).parents[2]
PAPERMILL = [sys.executable, "-m", "papermill", "run_all.ipynb", "report.ipynb", "-r", "world"]
RECORDED = Request(world="recorded")
CASE = """
script = "train.py"
steps = 4
rounds = 1
[arms.baseline]
megatron = "main"
purposes = ["timing"]
[arms.candidate]
megatron = "main"
args = "--may-hang"
purposes = ["timing"]
"""


@pytest.fixture
def root(tmp_path, monkeypatch):
    root = tmp_path / "мой prøject 実験"
    root.mkdir()
    (root / "notebooks").symlink_to(ROOT / "notebooks")
    (root / "run_all.ipynb").write_bytes((ROOT / "run_all.ipynb").read_bytes())
    monkeypatch.chdir(root)
    return root


def contents(*paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return {file: file.read_bytes() for file in files}


def report_in(root):
    return contents(root / "report.md", root / "report.html", root / "figures")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=lambda stop: stop.name)
def test_stopping_papermill_ends_every_kernel_and_rank(root, tmp_path, monkeypatch, stop):
    repository, _ = use_upstream(monkeypatch, tmp_path)
    commit(repository, {"megatron/core/__init__.py": core_source(1)})
    project = make_project(root, CASE)
    (project.cases / "toy/hang").touch()
    (root / "report.md").write_text("the previous report")
    papermill = subprocess.Popen(
        [*PAPERMILL, "cpu"],
        stderr=(said := tmp_path / "stderr").open("w"),
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    hung = hung_pids(project)
    started = [child.pid for child in psutil.Process(papermill.pid).children(recursive=True)]
    finished = contents(*project.local.glob("toy/[!.]*"), project.local / ".inputs")
    os.killpg(papermill.pid, stop)  # as a terminal does
    assert papermill.wait(300)
    wait_until(lambda: all(map(is_gone, started + hung)))
    assert [stored.run.arm for stored in load_runs(project.local / "toy")] == ["baseline"]
    left = {
        file: held for file, held in contents(project.local).items() if file.name[-5:] != ".lock"
    }
    assert left == finished
    assert (root / "report.md").read_text() == "the previous report"
    if stop == signal.SIGINT:
        lines = said.read_text().strip().splitlines()
        assert "Traceback" not in "".join(lines) and "rerun to resume" in "".join(lines[-8:])


def test_an_interrupted_notebook_says_how_to_go_on(root, monkeypatch, capfd):
    make_project(root, CASE)
    monkeypatch.setattr(Investigation, "measure", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        stepdiff.notebook({}).measure()
    assert "rerun to resume" in capfd.readouterr().err


@pytest.fixture
def lab(root, monkeypatch):
    """A project whose report has been written."""
    skip_drawing(monkeypatch)
    lab = Lab(root)
    lab.slow({"old": 0, "new": 1000})
    lab.big({"old": 0, "new": 500})
    investigate(lab.project, RECORDED)
    return lab


def cut_off(content):
    return content[: len(content) // 2]


def zeroed(content):
    return bytes(len(content))


def emptied(content):
    return b""


@pytest.mark.parametrize("name", ["run.json", "trace.rank0.json", "snapshot.rank0.pickle"])
def test_a_damaged_file_is_named_and_the_report_stays(lab, root, name):
    before, file = report_in(root), max(lab.project.data.rglob(name))
    whole = file.read_bytes()
    for damage in (cut_off, zeroed, emptied):
        file.write_bytes(damage(whole))
        with pytest.raises(InputError, match="Restore it, or move its folder away") as refusal:
            investigate(lab.project, RECORDED)
        assert str(refusal.value).startswith(f"{file}: ")
        assert report_in(root) == before


def test_papermill_ends_with_the_damaged_files_name(lab, root):
    before, file = report_in(root), max(lab.project.data.rglob("run.json"))
    file.write_bytes(cut_off(file.read_bytes()))
    done = subprocess.run([*PAPERMILL, "recorded"], capture_output=True, text=True)
    assert done.returncode
    assert done.stderr.strip().splitlines()[-1].startswith(f"stepdiff: {file}: not a whole run")
    assert report_in(root) == before
