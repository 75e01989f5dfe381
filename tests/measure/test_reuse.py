"""When a stored run stands in for a new one. The script plays the probe, and imports no torch."""

import os
import shutil
import sys

import pytest
from processes import is_gone
from toy import make_project

from stepdiff.case import Request, current_runs, load_case
from stepdiff.measure import launch, machine, probe_digest
from stepdiff.records.run import load_runs
from stepdiff.records.world import USUAL_WORLDS
from stepdiff.workflows.measure import Selection, checked_plan, measure_plan, notices_of

SCRIPT = """\
import json, os, pathlib, sys
STEP_MS = 1
plan = json.loads(os.environ["STEPDIFF_PROBE"])
steps = plan["steps"]
if "--troubled" in sys.argv and os.path.exists("trouble"):
    exec(open("trouble").read())
rank = {"rank": 0, "step_ms": [STEP_MS + float(os.environ.get("DELAY", 0))]}
facts = dict(rank=rank, steps=steps, versions={}, shadowed=[], stand_ins=[], error="", ended=0)
pathlib.Path(plan["folder"], "facts.rank0.json").write_text(json.dumps(facts))
"""
CASE = """
script = "train.py"
rounds = 1
[arms.baseline]
[arms.candidate]
args = "--troubled"
"""


class Bench:
    def __init__(self, root):
        self.project = make_project(root, CASE, SCRIPT)
        self.folder = self.project.cases / "toy"

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def measure(self, *arms):
        case, selection = load_case(self.folder), Selection((), arms or ("candidate",), ("timing",))
        plan = checked_plan(self.project, case, Request(world="cpu"), selection)
        return measure_plan(plan, case, self.project.local, remeasure=False)

    def outcome(self):
        measured = self.measure()
        return [stored.run.status for stored in measured.runs], bool(measured.reused)

    def shown(self, folder=None):
        stored = load_runs(folder or self.project.local / "toy")
        runs = [one.run for one in current_runs(stored, load_case(self.folder))]
        return [(run.arm, run.per_rank[0].step_ms[0] if run.ok else run.status) for run in runs]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setattr(
        launch,
        "torchrun_command",
        lambda job, _: [sys.executable, "-S", "-B", str(job.script), *job.args],
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return Bench(tmp_path)


def test_an_undone_edit_shows_its_own_runs_again_and_says_so(bench):
    bench.measure()
    bench.write("train.py", SCRIPT.replace("STEP_MS = 1", "STEP_MS = 2"))
    bench.measure("baseline", "candidate")
    assert sorted(bench.shown()) == [("baseline", 2), ("candidate", 2)]
    bench.write("train.py", SCRIPT)
    (note,) = notices_of([bench.measure()])
    assert "1 run. " in note and "--remeasure" in note
    assert bench.shown() == [("candidate", 1)]  # and never beside the other script's baseline

    copy = bench.project.data / "toy"  # as `keep` leaves them: with no note of what was reused
    shutil.copytree(bench.project.local / "toy", copy, ignore=shutil.ignore_patterns(".*"))
    assert bench.shown(copy) == [("candidate", 1)]


def test_a_variable_that_the_script_names_is_part_of_the_run(bench, monkeypatch):
    for delay, is_reused in [(1, False), (5, False), (1, True)]:
        monkeypatch.setenv("DELAY", str(delay))
        monkeypatch.setenv("SSH_TTY", os.urandom(4).hex())
        assert bench.outcome() == (["ok"], is_reused)
        assert bench.shown() == [("candidate", 1 + delay)]


def test_what_else_makes_another_run(bench, monkeypatch, tmp_path):
    bench.write("train.py", "def later():\n    import layers.mlp\n" + SCRIPT)
    bench.write("layers/mlp.py", "")
    seen = set()

    def is_new():
        plan = checked_plan(bench.project, load_case(bench.folder), Request(world="cpu"))
        fingerprint = plan.jobs[0][0].fingerprint
        return fingerprint not in seen and not seen.add(fingerprint)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "CPU_QUOTA", tmp_path / "cpu.max")
    assert is_new()
    bench.write("notes/plot.py", "# which nothing imports")
    (tmp_path / "cpu.max").write_text("max 100000")
    assert not is_new()
    bench.write("layers/mlp.py", "WIDTH = 2")
    assert is_new()
    bench.write("case.toml", 'workdir = "notes"' + CASE)
    assert is_new()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert is_new()
    (tmp_path / "cpu.max").write_text("200000 100000")
    assert is_new()


def test_a_run_during_which_the_script_was_edited_is_made_again(bench):
    bench.write("trouble", "open(__file__, 'a').write('# edited')")
    (stored,) = bench.measure().runs
    assert "edited while it ran" in stored.run.warnings[0]
    (bench.folder / "trouble").unlink()
    assert bench.outcome() == (["ok"], False)
    bench.write("train.py", SCRIPT)
    assert bench.outcome() == (["ok"], False)


def test_an_error_stands_only_once_it_has_happened_twice(bench):
    bench.write("trouble", "raise ValueError('wrong')")
    assert [bench.outcome() for _ in range(3)] == [(["crashed"], r) for r in (False, False, True)]


def test_a_passing_error_is_tried_alone_until_it_has_passed(bench):
    bench.write("trouble", "raise OSError('Stale file handle')")
    for _ in range(3):
        measured = bench.measure("baseline", "candidate")
    assert [stored.run.arm for stored in measured.reused] == ["baseline"]
    assert sorted(bench.shown()) == [("baseline", 1), ("candidate", "crashed")]
    (bench.folder / "trouble").unlink()
    *_, one, other = (stored.run for stored in bench.measure("baseline", "candidate").runs)
    assert one.ok and other.ok and one.round == other.round
    assert ("candidate", "crashed") not in bench.shown()


def test_a_time_out_does_not_outlast_its_limit(bench):
    bench.write("case.toml", "timeout_s = 0.001" + CASE)
    bench.write("trouble", "import time; time.sleep(0.3)")
    assert [bench.outcome() for _ in range(3)][-1] == (["timed out"], True)
    bench.write("case.toml", CASE)
    assert bench.outcome() == (["ok"], False)


def test_a_script_that_leaves_early(bench):
    bench.write("trouble", "steps = 2")
    assert bench.outcome() == (["too few steps"], False)
    bench.write("trouble", "steps = 9")
    measured = bench.measure()
    assert measured.runs[0].run.ok and "after 9 of the 20 steps" in notices_of([measured])[0]


def test_a_child_with_a_clean_environment_and_its_own_session_is_ended(bench):
    start = "subprocess.Popen(['/bin/sleep', '60'], env={}, start_new_session=True)"
    bench.write("trouble", f"import subprocess; open('pid', 'w').write(str({start}.pid))")
    assert bench.outcome() == (["ok"], False)
    assert is_gone(int((bench.folder / "pid").read_text()))


@pytest.mark.parametrize(
    ("file", "text", "is_same"),
    [
        ("steps.py", '"""Other words."""\ndef f(x: int) -> int:\n    return (x)  # why\n', True),
        ("no_gpu.py", "STAND_IN = 2", True),
        ("steps.py", "def f(x): return -x", False),
        ("new_part.py", "ANYTHING = 1", False),
    ],
)
def test_only_a_change_in_the_measuring_outdates_runs(tmp_path, monkeypatch, file, text, is_same):
    monkeypatch.setattr(probe_digest, "PROBE", tmp_path)
    (tmp_path / "steps.py").write_text("def f(x): return x")
    before = probe_digest.probe_digest(USUAL_WORLDS["node"], "timing")
    (tmp_path / file).write_text(text)
    assert (probe_digest.probe_digest(USUAL_WORLDS["node"], "timing") == before) == is_same
