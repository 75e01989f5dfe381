"""Timings on a GPU that is in use, or with too few cores. The script plays the probe."""

import sys

import pytest
from toy import commit, core_source, make_project, use_upstream

from stepdiff.cli import main
from stepdiff.measure.host import disturbance, machine
from stepdiff.measure.launching import launch
from stepdiff.records.run import load_runs

SCRIPT = """\
import json, os, pathlib, time
import megatron.core
plan = json.loads(os.environ["STEPDIFF_PROBE"])
use = pathlib.Path(os.environ["STEPDIFF_TEST_GPU"])
before = os.environ.get("STEPDIFF_TEST_THEN") or use.read_text()
use.write_text("70000, 100")  # the run's own use of the GPU
time.sleep(0.05)
use.write_text(before)
rank = {"rank": 0, "step_ms": [megatron.core.ANSWER] * 9}
versions = {"megatron-core": "0.0"}
facts = dict(rank=rank, steps=10, versions=versions, shadowed=[], stand_ins=[], error="", ended=0)
pathlib.Path(plan["folder"], "facts.rank0.json").write_text(json.dumps(facts))
"""
CASE = """
script = "train.py"
steps = 10
rounds = 2
[arms.baseline]
megatron = "old"
purposes = ["timing"]
[arms.candidate]
megatron = "main"
purposes = ["timing"]
"""
NVIDIA_SMI = """\
#!/bin/sh
case "$*" in
*utilization*--id=0) cat "$STEPDIFF_TEST_GPU" ;;
*utilization*) echo '70000, 100' ;;
*) echo 'H100, 81559, 580.1'; echo 'H100, 81559, 580.1' ;;
esac
"""
FREE, BUSY = "4, 0", "another program was using the GPU"


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """The file that says how the first GPU is used. The second is always another's."""
    repository, _ = use_upstream(monkeypatch, tmp_path)
    commit(repository, {"megatron/core/__init__.py": core_source(100)}, tag="old")
    commit(repository, {"megatron/core/__init__.py": core_source(200)})
    make_project(tmp_path, CASE, SCRIPT)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    monkeypatch.setenv("STEPDIFF_TEST_GPU", str(tmp_path / "use"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(machine, "usable_cores", lambda: 2)
    monkeypatch.setattr(disturbance, "SETTLING_S", 0)
    monkeypatch.setattr(
        launch, "torchrun_command", lambda job, *_: [sys.executable, "-S", str(job.script)]
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "use").write_text(FREE)
    return tmp_path / "use"


def check(capfd):
    status = main(["check", "toy", "--world", "solo", "--purpose", "timing", "--fail-over", "5%"])
    said = capfd.readouterr()
    return status, said.out + said.err


def disturbances(gpu):
    return {stored.run.disturbed for stored in load_runs(gpu.parent / "data/local/toy")}


def test_a_timing_on_a_busy_gpu_gives_no_verdict_and_is_made_again(gpu, capfd):
    gpu.write_text("300, 60")
    status, said = check(capfd)
    assert status == 2 and f"was not judged, as {BUSY}" in said and "is slower" not in said
    assert disturbances(gpu) == {BUSY}
    gpu.write_text(FREE)
    status, said = check(capfd)
    assert status == 1 and "is slower" in said and BUSY not in said
    assert disturbances(gpu) == {""}


def test_a_program_that_starts_during_a_round_marks_all_of_it(gpu, monkeypatch):
    monkeypatch.setenv("STEPDIFF_TEST_THEN", "9000, 0")
    assert main(["run", "--world", "solo", "--purpose", "timing", "--rounds", "1"]) == 0
    assert disturbances(gpu) == {BUSY}


@pytest.mark.parametrize(
    "command", [["bisect", "toy", "--good", "old", "--bad", "main"], ["explain", "toy"]]
)
def test_a_search_with_too_few_cores_says_why_it_has_no_verdict(gpu, monkeypatch, capfd, command):
    monkeypatch.setattr(machine, "usable_cores", lambda: 1)
    main([*command, "--on", "time", "--world", "solo"])
    said = "".join(capfd.readouterr())
    assert "No verdict on step time: the ranks had 1 usable core, and need 2" in said
    assert "is slower" not in said


def test_a_search_stops_when_a_file_that_its_runs_read_is_edited(gpu, capfd):
    folder = gpu.parent / "cases/toy"
    (folder / "model.json").write_text("{}")
    edit = "if megatron.core.ANSWER == 200: os.system('echo >> model.json')"
    uses = f"usage.install(plan['folder']); open('model.json')\n{edit}\nuse = "
    script = SCRIPT.replace("use = ", f"from stepdiff.probe import usage\n{uses}", 1)
    (folder / "train.py").write_text(script)
    assert main(["bisect", "toy", "--good", "old", "--bad", "main", "--world", "solo"]) == 2
    assert "was edited during the search" in capfd.readouterr().err
