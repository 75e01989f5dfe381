"""Ranks that were to have a GPU each. The script says which device each of them is on."""

import json

import pytest
from msgspec.structs import replace
from toy import make_project, show_gpus

from stepdiff.cli import main
from stepdiff.measure.host.shared_devices import with_true_devices
from stepdiff.records.run import Hardware, Rank, Run, load_runs

ON_ONE_GPU = """\
import types, torch
weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
torch.cuda.max_memory_allocated = lambda: 0
torch.cuda.nccl.version = lambda: (2, 28)
for step in range(3):
    optimizer.step()
torch.cuda.is_initialized = lambda: True
torch.cuda.get_device_properties = lambda device: types.SimpleNamespace(uuid="GPU-5eed")
"""
CASE = 'script = "train.py"\nranks = 2\nsteps = 3\nrounds = 1\n[arms.baseline]\n[arms.candidate]'


def test_two_ranks_on_one_gpu_are_stored_as_such_and_not_kept(tmp_path, monkeypatch, capfd):
    show_gpus(monkeypatch, tmp_path / "bin", 2)
    project = make_project(tmp_path, CASE, ON_ONE_GPU)
    monkeypatch.chdir(tmp_path)
    assert main(["run", "--world", "node", "--arm", "baseline", "--purpose", "timing"]) == 0
    assert "2 ranks shared 1 GPU" in capfd.readouterr().err

    (stored,) = load_runs(project.local / "toy")
    assert stored.run.ok and stored.run.hardware.name == "1 x NVIDIA H100 80GB HBM3"
    assert stored.run.where.valid_for("accuracy") and not stored.run.where.valid_for("time")
    assert "5eed" not in (stored.folder / "run.json").read_text()
    assert main(["keep", "--json"]) == 0
    kept = json.loads(capfd.readouterr().out)
    assert kept == {"added": [], "skipped": [f"toy/{stored.folder.name}"]}
    assert not (project.data / "toy").exists()


def on(devices):
    run = Run(
        format=1,
        case="c",
        arm="a",
        role="baseline",
        purpose="timing",
        world="node",
        devices="each",
        peers="real",
        scale="full",
        round=1,
        status="ok",
    )
    ranks = [Rank(number, device=device) for number, device in enumerate(devices)]
    return replace(run, ranks=4, hardware=Hardware(gpu="H100", gpus=4), per_rank=ranks)


@pytest.mark.parametrize(
    ("devices", "earlier", "gpus"),
    [("abcd", "aaaa", 4), ("aabb", "abcd", 2), ("", "aaaa", 1), (["a", "", "", "d"], "", 4)],
)
def test_gpus_are_counted_by_what_the_ranks_saw(devices, earlier, gpus):
    run = with_true_devices(on(devices), on(earlier))
    assert (run.hardware.gpus, run.where.valid_for("time")) == (gpus, gpus == 4)
