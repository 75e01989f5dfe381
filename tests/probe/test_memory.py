import json
import subprocess
import sys

import pytest

from stepdiff.analyze.memory.ledger import bytes_by_site
from stepdiff.read.snapshot import read_snapshot
from stepdiff.records.recordings.snapshot import AUTOGRAD

SCRIPT = """
import json, sys
from pathlib import Path
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from stepdiff.probe.memory.snapshot import MemoryRecorder
from stepdiff.probe.plan import Plan

recorder = MemoryRecorder(Plan(sys.argv[1], "none", "fake", 1, 3))
recorder.start()
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

def weights(): return [torch.ones(1000, requires_grad=True) for _ in range(2)]
def emptied():
    bucket = torch.empty(50_000)
    bucket.untyped_storage().resize_(0)
    return bucket
def refill(bucket): bucket._typed_storage()._resize_(70_000)
def views(weight): return weight.view(10, 100), weight.detach().mul_(1)
def shard(): return DTensor.from_local(torch.ones(300), init_device_mesh("cpu", (1,)), [Shard(0)])
def double(tensor): return tensor * 2
def literal(): return torch.tensor([1.0, 2.0, 3.0])
def on_meta(): return torch.empty(10**9, device="meta")
def grow(tensor): return tensor.resize_(11)

parameters, bucket = weights(), emptied()
kept = views(parameters[0]), double(shard()), literal(), on_meta(), grow(torch.empty(0))
optimizers = [torch.optim.SGD([parameter], lr=0.1) for parameter in parameters]
for step in (1, 2, 3):
    for optimizer in optimizers:
        optimizer.zero_grad()
    (parameters[0] * parameters[1]).sum().backward()
    refill(bucket)
    if step == 2:
        spike = torch.empty(5)
        del spike
    bucket.untyped_storage().resize_(0)
    for optimizer in optimizers:
        optimizer.step()
    if step > 1:
        recorder.step_ended(step)
recorder.save(Path(sys.argv[1]), 4)
stats = torch.cuda.memory_stats()
print(json.dumps([
    torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(),
    torch.cuda.memory_allocated(), stats["allocated_bytes.all.current"],
]))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("recorded")
    (folder / "train.py").write_text(SCRIPT)
    command = [sys.executable, folder / "train.py", folder]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return read_snapshot(folder / "snapshot.rank4.pickle"), json.loads(done.stdout)


def test_every_live_tensor_is_charged_to_its_maker_once(recorded):
    snapshot, _ = recorded
    assert bytes_by_site(snapshot.at_peak) == {
        "train.py:refill": 280_000,
        "train.py:weights": 8000,
        AUTOGRAD: 8000,
        "train.py:double": 1200,
        "train.py:grow": 44,
        "train.py:<module>": 20,
        "train.py:literal": 12,
        "train.py:shard": 4,  # the mesh's list of ranks
        "(rounding)": 0,
    }
    assert snapshot.warnings == ()


def test_cudas_counters_answer_from_the_history(recorded):
    snapshot, counters = recorded
    assert counters == [297_280, 297_280, 17_260, 17_260]
    assert (snapshot.peak_reserved_bytes, snapshot.between_steps_bytes) == (297_280, 17_260)


def test_steps_are_marked_though_each_has_two_optimizers(recorded):
    snapshot, _ = recorded
    assert (snapshot.steps, snapshot.peak_step.step) == (3, 2)
    points = snapshot.peak_step.points
    assert points[0].allocated_bytes == points[-1].allocated_bytes == 17_260
