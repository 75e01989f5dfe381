"""Who holds each tensor, in a script that keeps one of a different size in each way there is."""

import json
import pickle
import subprocess
import sys

import pytest

from stepdiff.analyze.memory.holders import growing
from stepdiff.analyze.memory.ledger import memory_ledger
from stepdiff.read.snapshot import read_snapshot, reduce_snapshot
from stepdiff.records.recordings.snapshot import UNREACHED

pytest.importorskip("torch")

LIBRARY = """
import functools
import torch

def floats(count): return torch.zeros(count)
POOL = {"bucket_7": floats(101)}

@functools.cache
def mask(count): return floats(count)

class Registry:
    shared = [floats(103)]

class Slotted:
    __slots__ = ("inside",)

class Touchy:
    def __getattr__(self, name): raise SystemExit(f"the walk asked for {name}")
    __class__ = __dict__ = property(lambda self: self.missing)

class Unavailable(type):  # as in the placeholders that Megatron makes for a missing import
    def refuse(cls, *_): raise SystemExit("the walk called into a class")
    __getattribute__ = __eq__ = __hash__ = __len__ = refuse

class Missing(metaclass=Unavailable):
    spare = floats(163)

PLACEHOLDERS = {"class": Missing, "instance": Missing()}
"""

SCRIPT = """
import gc, json, os, sys, traceback
from pathlib import Path
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from stepdiff.probe.memory import holders as memory_holders, on_cpu as memory_on_cpu
from stepdiff.probe.memory import snapshot as memory
from stepdiff.probe.plan import Plan

def train(folder, keeps):
    recorder = memory.MemoryRecorder(Plan(folder, "none", "fake", 1, 3))
    recorder.start()
    from library import Slotted, Touchy, floats, mask
    calls = []

    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(floats(109))
            ctx.note = floats(113)
            return x * 2
        @staticmethod
        def backward(ctx, grad): return grad * 2

    class Mlp(nn.Linear):
        def forward(self, x):
            calls.append(1)
            if keeps:
                self.__dict__.setdefault("cache", []).append(floats(1000))
            return Scale.apply(super().forward(x))

    class Wrapper(nn.Module):
        def __init__(self, module):
            super().__init__()
            self.module, self.flat, self.odd = module, floats(127), [Touchy()]
            self.slotted = Slotted()
            self.slotted.inside = floats(131)
            self.module.piece = self.flat[:5]
            secret = floats(137)
            self.callback = lambda: secret
            leaf = floats(139).requires_grad_()
            (leaf * 2).sum().backward()
            self.statistic = (leaf * floats(149)[:139]).max()
            self.experts = nn.Module()
            for number in range(4):
                setattr(self.experts, f"weight{number}", nn.Parameter(floats(151)))

    def spike(hidden):
        scratch = [floats(50_000)]
        return hidden.sum()

    def forward():
        layers = model.module["layers"]
        hidden = checkpoint(layers[0]["mlp"], torch.ones(2, 3), use_reentrant=False)
        return spike(layers[1]["mlp"](hidden))

    torch.manual_seed(0)
    layers = nn.ModuleList(nn.ModuleDict({"mlp": Mlp(3, 3)}) for _ in range(2))
    model = Wrapper(nn.ModuleDict({"layers": layers}))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    mask(107)
    gc.collect()
    gc.disable()
    cycle = [floats(157)]
    cycle.append(cycle)
    del cycle
    for step in (1, 2, 3):
        optimizer.zero_grad()
        forward().backward()
        optimizer.step()
        if step > 1:
            recorder.step_ended(step)
    Path(folder).mkdir()
    recorder.save(Path(folder), 0)
    print(json.dumps([len(calls), [p.tolist() for p in layers.parameters()]]), flush=True)

def as_on_cuda(history, rose):
    seen = 0
    def allocated():  # no Python function returns from inside an operator there
        nonlocal seen
        inside = (f.f_code.co_name == "__torch_dispatch__" for f, _ in traceback.walk_stack(None))
        seen = seen if any(inside) else history.allocated
        return seen
    memory.watch_returns(allocated, rose)

import torch._dynamo  # which the optimizer would import in each child
for variant in ("plain", "keeps", "unwalked", "returns"):
    if not os.fork():
        if variant == "unwalked":
            memory_holders.Holders._walk = lambda *_: None
        if variant == "returns":
            memory_on_cpu.CpuHistory.watch = as_on_cuda
        train(f"{sys.argv[1]}/{variant}", variant != "plain")
        os._exit(0)
    assert os.wait()[1] == 0

if hasattr(sys, "monitoring"):
    graphs, rises = [], []
    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def compiled(x):
        y = x.sin()
        torch._dynamo.graph_break()
        return y.cos()
    def rose(*_):
        rises.append(torch.ones(1) + 1)
    compiled(torch.ones(2))
    memory.watch_returns(lambda: len(rises) + 1, rose)
    compiled(torch.ones(2))
    assert len(rises) > 5 and len(graphs) == 2, (len(rises), len(graphs))
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("holders")
    (folder / "train.py").write_text(SCRIPT)
    (folder / "library.py").write_text(LIBRARY)
    command = [sys.executable, folder / "train.py", folder]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    files = {path.parent.name: path for path in folder.glob("*/snapshot.*")}
    return files, list(map(json.loads, done.stdout.splitlines()))


def floats_by_path(file):
    found = {}
    for held in read_snapshot(file).holders.at_peak:
        found[held.path] = found.get(held.path, 0) + held.bytes // 4
    return found


def test_each_way_to_keep_a_tensor_has_its_path(recorded):
    found = floats_by_path(recorded[0]["keeps"])
    expected = {
        "library.POOL.bucket_*": 101,
        "library.Registry.shared": 103,
        "library.Missing.spare": 163,
        "library.mask": 107,
        "autograd.ScaleBackward.saved": 109,  # the checkpointed layer's is dropped
        "autograd.ScaleBackward.note": 2 * 113,
        "flat": 127,  # and not `piece`, a view of it
        "slotted": 131,
        "callback.secret": 137,
        "statistic.grad_fn.variable": 139,
        "statistic.grad_fn.variable.grad": 139,
        "experts.weight*": 4 * 151,
        "layers.*.mlp.weight": 2 * 9,
        "layers.*.mlp.cache": 8 * 1000,  # two calls a step, and a recomputation
        "optimizer.state.*.momentum_buffer": 2 * 12,
        "train.<locals>.spike().scratch": 50_000,
    }
    assert {path: found.get(path) for path in expected} == expected
    assert found["statistic.grad_fn.saved"] >= 149
    assert 157 <= found[UNREACHED] < 170


def test_an_object_that_cannot_be_read_does_not_end_the_walk():
    import torch

    from stepdiff.probe.memory.walk import Walk

    broken, whole = torch.nn.Module(), torch.nn.Module()
    vars(broken)["_buffers"] = None
    whole.kept = torch.zeros(1)
    walk = Walk(lambda tensor: 1 if tensor is whole.kept else None)
    assert [path for path, _, _ in walk.run()] == ["kept"] and walk.was_cut_short


def test_the_walk_changes_no_allocation_and_no_result(recorded):
    files, (_, walked, unwalked, by_returns) = recorded

    def history(name):
        events = pickle.loads(files[name].read_bytes())["device_traces"][0]
        return [(event["action"], event["addr"], event["size"]) for event in events]

    assert history("keeps") == history("unwalked") == history("returns")
    assert walked == unwalked == by_returns
    assert read_snapshot(files["unwalked"]).holders is None


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs sys.monitoring")
def test_the_peak_is_found_from_returns_as_on_a_gpu(recorded):
    found = floats_by_path(recorded[0]["returns"])
    assert found["train.<locals>.spike().scratch"] == 50_000
    assert found["layers.*.mlp.cache"] == 8000


def test_the_ledger_names_the_holder_and_its_leak(recorded):
    plain, keeps = (read_snapshot(recorded[0][name]) for name in ("plain", "keeps"))
    ledger = memory_ledger(plain, keeps)
    (row,) = ledger.holders
    assert (row.path, row.delta_bytes, row.new_bytes) == ("layers.*.mlp.cache", 32_000, 32_000)
    assert (row.owner, row.site) == ("train.py:Mlp", "library.py:floats")
    assert (row.growth_a_bytes, row.growth_b_bytes, ledger.gap) == (0, 12_000, 32_000)
    assert (growing(plain), growing(keeps)) == ([], [("layers.*.mlp.cache", 12_000)])
    assert ledger.warnings == []


def test_a_reduced_snapshot_keeps_its_holders(recorded, tmp_path):
    reduce_snapshot(recorded[0]["keeps"], tmp_path / "reduced.gz")
    holders = read_snapshot(tmp_path / "reduced.gz").holders
    assert holders and holders == read_snapshot(recorded[0]["keeps"]).holders
