"""Steps, snapshots and profiles under CUDA graphs: with mocks, and on a GPU where there is one."""

import gzip
import json
import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parents[1] / "programs"
CAPTURE_BYTES = 2**27
SNAPSHOT = {"purpose": "snapshot", "steps": 3}
RUNS = {
    "eager": ({"steps": 6, "exact": True}, ""),
    "set-up": ({"steps": 6}, "set-up"),
    "timing": ({"steps": 6, "exact": True}, "optimizer"),
    "profile": ({"purpose": "profile", "steps": 5}, "optimizer"),
    "fingerprints": ({"purpose": "fingerprints", "steps": 6}, "optimizer set-up"),
    "optimizer": (SNAPSHOT, "optimizer"),
    "iteration": (SNAPSHOT, "iteration"),
    "layers": (SNAPSHOT, "layers"),
    "never-captured": (SNAPSHOT, "iteration never-captured"),
    "endless-warm-up": (SNAPSHOT, "iteration never-captured endless-warm-up"),
    "ends-early": (SNAPSHOT, "iteration ends-early"),
}


def has_a_gpu():
    return shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != ""


def run_script(name, *args):
    paths = [str(PROGRAMS.parents[1]), str(PROGRAMS), os.environ.get("PYTHONPATH")]
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "OMP_NUM_THREADS": "1"}
    variables["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or looking for a GPU would break a fork
    command = [sys.executable, PROGRAMS / name, *args]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


on_a_gpu = pytest.mark.skipif(not has_a_gpu(), reason="there is no GPU")


@pytest.fixture(scope="module", params=["mocked", pytest.param("gpu", marks=on_a_gpu)])
def runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    devices = "each" if request.param == "gpu" else "none"
    run_script("graphed.py", folder, devices, json.dumps(RUNS))
    return folder


def facts_of(folder):
    log = (folder / "train.log").read_text()
    assert "Traceback" not in log, log[-3000:]
    facts = json.loads((folder / "facts.rank0.json").read_text())
    return facts | facts["rank"] | {"finished": log.count("finished step")}


def test_a_set_up_call_of_the_optimizer_is_no_step(runs):
    facts = facts_of(runs / "set-up")
    assert (facts["steps"], facts["finished"]) == (6, 6)


def test_steps_and_grad_norms_are_counted_under_the_optimizers_graph(runs):
    facts, eager = facts_of(runs / "timing"), facts_of(runs / "eager")
    assert (facts["steps"], facts["finished"], len(facts["step_ms"])) == (6, 6, 5)
    assert len(facts["grad_norms"]) == 6
    replayed = 6 if runs.name.startswith("gpu") else 4  # a mock computes only as it captures
    assert facts["grad_norms"][:replayed] == pytest.approx(eager["grad_norms"][:replayed])


@pytest.mark.parametrize("graph", ["optimizer", "iteration", "layers"])
def test_a_snapshot_goes_on_past_the_capture(runs, graph):
    facts = facts_of(runs / graph)
    assert facts["steps"] == 5 and facts["peak_allocated_bytes"] > CAPTURE_BYTES
    own = pickle.loads((runs / graph / "snapshot.rank0.pickle").read_bytes())["stepdiff"]
    assert len(own["events_after_steps"]) == 5
    assert all("paths" in own["walks"][name] for name in ("before", "after"))


@pytest.mark.parametrize(("name", "steps"), [("never-captured", 5), ("endless-warm-up", 3)])
def test_a_graph_that_is_never_captured_does_not_keep_a_snapshot_running(runs, name, steps):
    assert facts_of(runs / name)["steps"] == steps
    assert (runs / name / "snapshot.rank0.pickle").exists()


def test_a_script_that_ends_before_the_replay_has_too_few_steps(runs):
    facts = facts_of(runs / "ends-early")
    assert (facts["steps"], facts["needed_steps"]) == (4, 5)


def test_a_profile_holds_only_steps_after_the_capture(runs):
    assert facts_of(runs / "profile")["steps"] == 7
    trace = gzip.decompress((runs / "profile" / "trace.rank0.json.gz").read_bytes()).decode()
    assert set(re.findall(r"ProfilerStep#(\d+)", trace)) == {"5", "6", "7"}


def test_fingerprints_skip_the_set_up_call_and_follow_the_replay(runs):
    facts_of(runs / "fingerprints")
    file = runs / "fingerprints" / "fingerprints.rank0.json.gz"
    taken = json.loads(gzip.decompress(file.read_bytes()))
    steps = {
        role: sorted({place[0] for place in taken["places"] if place[4] == role})
        for role in ("output", "reduced", "held")
    }
    assert steps == {"output": [1, 2, 3, 4, 5, 6], "reduced": [1, 2, 3], "held": [0, 1, 2, 3, 4, 6]}
    assert taken["left_out"] == ["reduced gradients inside a CUDA graph"]


@on_a_gpu
def test_fake_collectives_on_a_gpu_and_in_a_graph():
    seen = json.loads(run_script("fake_peers_on_gpu.py").splitlines()[-1])
    assert seen == {
        "started CUDA": False,
        "eager": [[2, 4], [1, 2, 1, 2], [2], [1, 1]],
        "allocations": 0,
        "versions": [0, 0, 0],
        "after a stalled stream": [1, 2, 1, 2],
        "replayed": [[6, 8], [3, 4, 3, 4], [6], [3, 3]],
    }
