"""The runner's side of a launch, against a quick stand-in for torchrun and the probe."""

import sys
from collections import Counter

import pytest
from toy import make_project

from stepdiff.cli import main
from stepdiff.measure import runner
from stepdiff.measure.host import machine
from stepdiff.measure.launching import launch
from stepdiff.records.run import load_runs

# The script of the case is this stand-in. It notes in `events` when it records and saves.
PROBE = """\
import json, os, sys, time
from pathlib import Path

plan = json.loads(os.environ["STEPDIFF_PROBE"])
folder, events, name = Path(plan["folder"]), Path("events"), sys.argv[-1]

def note(event):
    with events.open("a") as file:
        print(f"{name}:{event}", file=file)

def wait_for(condition):
    while not condition():
        time.sleep(0.01)

(folder / "ready").touch()
if name == "dies":
    os.kill(os.getpid(), 9)
wait_for((folder / "go").exists)
note("begins")
time.sleep(0.1)
note("saves")
(folder / "saving").touch()
wait_for(lambda: os.environ.get("UNTIL", "") in events.read_text())
time.sleep(0.2)
note("ends")
facts = dict(rank={"rank": 0}, steps=4, versions={}, shadowed=[], stand_ins=[], error="", ended=0)
(folder / "facts.rank0.json").write_text(json.dumps(facts))
"""
CASE = """
script = "train.py"
steps = 4
gib = 0.001
timeout_s = 60
[arms.baseline]
args = "a"
env = {{ UNTIL = "{until}" }}
[arms.candidate]
args = "{second}"
env = {{ UNTIL = "{until}" }}
[arms.third]
args = "c"
env = {{ UNTIL = "" }}
"""


@pytest.fixture
def profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPDIFF_CACHE", raising=False)
    monkeypatch.setattr(
        launch, "torchrun_command", lambda job, port: [sys.executable, str(job.script), *job.args]
    )

    def run(cores, until="", second="b"):
        monkeypatch.setattr(runner, "usable_cores", lambda: cores)
        project = make_project(tmp_path, CASE.format(until=until, second=second), PROBE)
        arms = ["--arm=baseline", "--arm=candidate", "--arm=third"]
        assert main(["run", "--world", "cpu", "--purpose", "profile", *arms]) == 0
        stored = load_runs(project.local / "toy")
        left = {file.name for s in stored for file in s.folder.iterdir()}
        assert left == {"run.json", "train.log"}
        events = (project.cases / "toy/events").read_text().split()
        return events, {s.run.arm: s.run.status for s in stored}

    return run


def test_without_spare_cores_a_profile_waits_until_the_last_has_ended(profile):
    events, statuses = profile(cores=3)
    assert events == [f"{name}:{event}" for name in "abc" for event in ("begins", "saves", "ends")]
    assert set(statuses.values()) == {"ok"}


def test_one_spare_core_lets_one_trace_be_saved_beside_a_recording(profile):
    events, statuses = profile(cores=4, until="b:saves")
    assert events[:4] == ["a:begins", "a:saves", "b:begins", "b:saves"]
    assert events[4] in ("a:ends", "b:ends")  # the third waits for one of them
    assert set(statuses.values()) == {"ok"}


def test_recordings_never_overlap_however_many_are_being_saved(profile):
    events, statuses = profile(cores=64, until="c:saves")
    assert events[:6] == [f"{name}:{event}" for name in "abc" for event in ("begins", "saves")]
    assert set(statuses.values()) == {"ok"}


def test_a_launch_that_dies_while_it_waits_loses_only_its_own_turn(profile):
    events, statuses = profile(cores=4, until="c:saves", second="dies")
    assert events[:4] == ["a:begins", "a:saves", "c:begins", "c:saves"]
    assert statuses == {"baseline": "ok", "candidate": "crashed", "third": "ok"}


def test_later_rounds_share_a_start_up_and_still_run_one_after_another(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPDIFF_CACHE", raising=False)
    monkeypatch.setattr(machine, "usable_cores", lambda: 4)
    monkeypatch.setattr(
        launch, "torchrun_command", lambda job, port: [sys.executable, str(job.script), *job.args]
    )
    script = PROBE.replace('(folder / "ready")', 'note("starts")\n(folder / "ready")')
    script = script.replace('(folder / "saving").touch()', "")
    project = make_project(tmp_path, CASE.format(until="", second="b"), script)
    arms = ["--arm=baseline", "--arm=candidate"]
    assert main(["run", "--world", "cpu", "--purpose", "timing", "--rounds=4", *arms]) == 0

    events = [one.split(":") for one in (project.cases / "toy/events").read_text().split()]
    order = "".join({"starts": "+", "begins": name}.get(event, "") for name, event in events)
    assert order == "++ab" + "++++baab" + "++ba"
    rounds = Counter(stored.run.round for stored in load_runs(project.local / "toy"))
    assert list(rounds.values()) == [2, 2, 2, 2]
