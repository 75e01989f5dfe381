"""When a stored run stands in for a new one. The script plays the probe, and imports no torch."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from processes import is_gone
from toy import make_project

from stepdiff.case import Request, current_runs, load_case
from stepdiff.case.own_files import script_digests
from stepdiff.measure.host import machine
from stepdiff.measure.launching import launch
from stepdiff.measure.reuse import probe_digest
from stepdiff.records.run import load_runs, save_run
from stepdiff.records.world import USUAL_WORLDS
from stepdiff.workflows.keep import keep_runs
from stepdiff.workflows.measure import Selection, checked_plan, measure_plan, notices_of

SCRIPT = """\
import json, os, pathlib, sys
from stepdiff.probe import usage
sys.dont_write_bytecode = True  # Python would trust it after an edit in the same second
STEP_MS = 1
plan = json.loads(os.environ["STEPDIFF_PROBE"])
usage.install(plan["folder"])
steps = plan["steps"]
if "--troubled" in sys.argv and os.path.exists("trouble"):
    exec(open("trouble").read())
# USES
usage.note_loaded()
rank = {"rank": 0, "step_ms": [STEP_MS + float(os.environ.get("DELAY", 0))] * 5}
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
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def uses(self, code):
        self.write("train.py", SCRIPT.replace("# USES", code))

    def is_reused(self):
        measured = self.measure()
        assert all(stored.run.ok for stored in measured.runs), measured.runs[0].run.error
        return bool(measured.reused)

    def kept(self):
        keep_runs(self.project.local, self.project.data)
        return self.project.data / "toy"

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
        lambda job, _: [sys.executable, "-S", str(job.script), *job.args],
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return Bench(tmp_path / "project")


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


def test_a_variable_that_the_script_reads_is_part_of_the_run(bench, monkeypatch):
    bench.uses("dict(os.environ)")  # a copy of them all reads none
    for delay, is_reused in [(1, False), (5, False), (1, True)]:
        monkeypatch.setenv("DELAY", str(delay))
        monkeypatch.setenv("UNREAD", os.urandom(4).hex())
        assert bench.outcome() == (["ok"], is_reused)
        assert bench.shown() == [("candidate", 1 + delay)]


IN_A_WORKER = """
import multiprocessing
worker = multiprocessing.get_context("%s").Process(target=exec, args=("open('a.bin').read()",))
del sys.modules["__main__"].__file__  # or a spawned worker would run this script again
worker.start(); worker.join()
"""


@pytest.mark.parametrize(
    ("code", "file"),
    [
        ("import json, layers.mlp", "layers/mlp.py"),
        ("import checkout", "../../../elsewhere/checkout/__init__.py"),
        ("json.load(open('model.json'))", "model.json"),
        ("pathlib.Path('data/a.txt').read_text()", "data/a.txt"),
        ("os.open('a.bin', os.O_RDONLY)", "a.bin"),
        (IN_A_WORKER % "fork", "a.bin"),
        (IN_A_WORKER % "spawn", "a.bin"),
    ],
    ids=[
        "a package",
        "a checkout on the path",
        "JSON",
        "pathlib",
        "os.open",
        "a fork's data",
        "a spawn's data",
    ],
)
def test_a_run_is_reused_while_what_it_read_is_the_same(bench, monkeypatch, tmp_path, code, file):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    bench.uses(code)
    reused = []
    for content in ("1", "1", "2", "1"):
        bench.write(file, content)
        bench.write("plot.py", f"# which nothing imports: {len(reused)}")
        reused.append(bench.is_reused())
    assert reused == [False, True, False, True]


@pytest.mark.parametrize(
    ("code", "file"),
    [
        ("import colorsys", "colorsys.py"),
        ("import importlib.util; importlib.util.find_spec('fused')", "fused/__init__.py"),
        ("import glob; glob.glob('shards/*')", "shards/2.bin"),
        ("try: open('override.yaml')\nexcept OSError: pass", "override.yaml"),
    ],
    ids=["it shadows a module", "it was sought", "its folder was listed", "it was tried"],
)
def test_a_new_file_that_the_run_would_find_makes_another_run(bench, code, file):
    bench.uses(code)
    bench.write("shards/1.bin", "")
    assert [bench.is_reused(), bench.is_reused()] == [False, True]
    bench.write(file, "")
    assert not bench.is_reused()


def test_what_native_code_reads_makes_another_run(bench, monkeypatch):
    library = next(Path(os.__file__).parent.glob("lib-dynload/*.so"), None) or pytest.skip()
    bench.write("case.toml", CASE.replace("--troubled", "--weights=weights.bin"))
    for name in ("weights.bin", "topology.xml", "lib/other"):
        bench.write(name, "1")
    shutil.copy(library, bench.folder / "kernels.so")
    bench.uses("import ctypes; ctypes.CDLL('./kernels.so')")
    changes = [
        lambda: None,
        lambda: monkeypatch.setenv("NCCL_IB_HCA", "mlx5_1"),
        lambda: monkeypatch.setenv("NCCL_TOPO_FILE", str(bench.folder / "topology.xml")),
        lambda: monkeypatch.setenv("LD_LIBRARY_PATH", str(bench.folder / "lib"), prepend=":"),
        lambda: bench.write("topology.xml", "2"),
        lambda: bench.write("lib/libnccl.so.2", ""),
        lambda: bench.write("weights.bin", "2"),
        lambda: (bench.folder / "kernels.so").write_bytes(library.read_bytes() + b"more"),
    ]
    for number, change in enumerate(changes):
        change()
        assert not bench.is_reused(), number
    monkeypatch.setenv("TRITON_CACHE_DIR", "/tmp/job-7")
    assert bench.is_reused()


def test_a_large_file_is_known_by_its_size_and_date(bench):
    bench.uses("open('tokens.bin').read(1)")
    with (bench.folder / "tokens.bin").open("wb") as sparse:
        sparse.truncate(2**40)  # to hash it would take an hour
    assert [bench.is_reused(), bench.is_reused()] == [False, True]
    with (bench.folder / "tokens.bin").open("r+b") as sparse:
        sparse.write(b"x")
    assert not bench.is_reused()
    (bench.folder / "tokens.bin").unlink()


def test_what_runs_write_themselves_outdates_nothing(bench):
    bench.write("count", "")
    bench.write("case.toml", "gib = 1e6" + CASE)  # one run at a time
    bench.uses(
        "open('out.json', 'w').write(str(os.getpid())); open('out.json').read()\n"
        "os.system('echo $$ > native.bin'); open('native.bin').read()\n"
        "count = open('count').read(); open('count', 'w').write(count + '1')"
    )
    bench.measure("baseline", "candidate")
    bench.write("out.json", "")
    assert len(bench.measure("baseline", "candidate").reused) == len(bench.shown()) == 2
    bench.write("count", "by hand")
    assert not bench.measure("baseline", "candidate").reused and len(bench.shown()) == 2


def test_a_file_of_one_arm_outdates_only_that_arm_until_it_is_back(bench):
    bench.write("trouble", "STEP_MS = 2")
    bench.measure("baseline"), bench.measure()
    (bench.folder / "trouble").unlink()
    assert bench.measure("baseline").reused and not bench.is_reused()
    assert sorted(bench.shown()) == [("baseline", 1), ("candidate", 1)]
    bench.write("trouble", "STEP_MS = 2")
    assert bench.is_reused()
    assert [shown for shown in bench.shown() if shown[0] == "candidate"] == [("candidate", 2)]


def test_arms_that_ran_another_checkout_are_never_shown_together(bench, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "elsewhere"))
    bench.uses("from checkout import STEP_MS")
    for step_ms, arm in [(3, "baseline"), (4, "candidate")]:
        bench.write(tmp_path / "elsewhere/checkout.py", f"STEP_MS = {step_ms}")
        bench.measure(arm)
    kept = bench.kept()
    assert bench.shown() == [("candidate", 4)] and len(bench.shown(kept)) == 1
    files = [file for file in kept.rglob("*") if file.is_file()]
    assert {file.name for file in files} == {"run.json", "train.log.gz"}
    assert not any(b"elsewhere" in file.read_bytes() for file in files)
    bench.write(tmp_path / "elsewhere/checkout.py", "STEP_MS = 3")
    assert bench.measure("baseline").reused and bench.shown() == [("baseline", 3)]


def test_a_released_run_is_shown_beside_those_of_its_script_but_not_reused(bench):
    case = load_case(bench.folder)
    (stored,) = bench.measure("baseline").runs
    _, digest = script_digests(case, case.settings["full"])
    save_run(replace(stored.run, used=None, script_digest=digest), stored.folder)
    bench.measure()
    assert len(bench.shown()) == 2
    assert not bench.measure("baseline").reused
    bench.uses("# edited")
    bench.measure()
    assert bench.shown() == [("candidate", 1)]


def test_a_copy_of_a_project_or_a_damaged_list_reuses_nothing(bench, tmp_path):
    bench.measure()
    shutil.copytree(bench.project.root, tmp_path / "copy")
    assert not Bench(tmp_path / "copy").is_reused()
    (listed,) = bench.project.local.glob(".inputs/toy/*/*")
    listed.write_bytes(listed.read_bytes()[:40])
    assert [bench.is_reused(), bench.is_reused()] == [False, True] and len(bench.shown()) == 1


def test_what_else_makes_another_run(bench, monkeypatch, tmp_path):
    seen = set()

    def is_new():
        plan = checked_plan(bench.project, load_case(bench.folder), Request(world="cpu"))
        digest = plan.jobs[0][0].digest
        return digest not in seen and not seen.add(digest)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(machine, "CPU_QUOTA", tmp_path / "cpu.max")
    assert is_new()
    bench.write("notes/plot.py", "")
    (tmp_path / "cpu.max").write_text("max 100000")
    assert not is_new()
    bench.write("case.toml", 'workdir = "notes"' + CASE)
    assert is_new()
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert is_new()
    (tmp_path / "cpu.max").write_text("200000 100000")
    assert is_new()


def test_a_run_during_which_the_script_was_edited_is_made_again(bench):
    bench.write("trouble", "os.system('echo >> train.py')")
    (stored,) = bench.measure().runs
    assert stored.run.warnings[0].startswith("train.py was edited while it ran")
    assert bench.outcome() == (["ok"], False)
    bench.write("train.py", SCRIPT)
    assert bench.outcome() == (["ok"], False)


def test_another_nodes_copy_of_a_file_is_no_edit_and_its_inputs_count(bench):
    theirs = json.dumps(["read", {str(bench.folder / name): "7 1 1" for name in ("train.py", "a")}])
    bench.uses(f"pathlib.Path(plan['folder'], 'used.rank8.jsonl').write_text({theirs!r})")
    bench.write("a", "1")
    assert [bench.is_reused(), bench.is_reused()] == [False, True]
    bench.write("a", "2")
    assert not bench.is_reused()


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
        ("devices/no_gpu.py", "STAND_IN = 2", True),
        ("steps.py", "def f(x): return -x", False),
        ("new_part.py", "ANYTHING = 1", False),
    ],
)
def test_only_a_change_in_the_measuring_outdates_runs(tmp_path, monkeypatch, file, text, is_same):
    monkeypatch.setattr(probe_digest, "PROBE", tmp_path)
    (tmp_path / "steps.py").write_text("def f(x): return x")
    before = probe_digest.probe_digest(USUAL_WORLDS["node"], "timing")
    (tmp_path / "devices").mkdir()
    (tmp_path / file).write_text(text)
    assert (probe_digest.probe_digest(USUAL_WORLDS["node"], "timing") == before) == is_same


def test_a_compilers_cache_is_no_input_wherever_it_lies(bench, monkeypatch, tmp_path):
    """Arms that start together compile the same kernels, and replace each other's files."""
    (kernel := tmp_path / "kernels" / "add.json").parent.mkdir()
    kernel.write_text("{}")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(kernel.parent))
    bench.uses(f"open({str(kernel)!r}).read(); os.system('echo >> {kernel}')")
    (stored,) = bench.measure().runs
    assert stored.run.warnings == [] and bench.is_reused()
