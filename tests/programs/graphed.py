"""A training under CUDA graphs, run by the probe. Without a GPU the graphs are mocks.

`python graphed.py FOLDER DEVICES RUNS` forks each run, a JSON list of a plan and words, from one
process that has imported torch.
"""

import json
import os
import sys
import traceback
from pathlib import Path
from types import SimpleNamespace

import torch

CAPTURE_BYTES = 2**27  # taken only during a capture, and more than all else
# As much of Megatron as the probe looks at.
MEGATRON = {
    "core/full_cuda_graph.py": "FullCudaGraphWrapper",
    "core/optimizer/optimizer_cuda_graph.py": "OptimizerCudaGraphWrapper",
    "core/transformer/cuda_graphs.py": "TECudaGraphHelper",
}
OPTIMIZER = """
class MegatronOptimizer:
    def step(self, update):
        return True, update(), None
"""


class MockGraph:
    is_capturing = False

    def capture_begin(self):
        MockGraph.is_capturing = True

    def capture_end(self):
        MockGraph.is_capturing = False
        assert not torch.autograd._profiler_enabled(), "the profiler started in a capture"

    def replay(self):
        pass


def read_unless_capturing(tensor):
    assert not MockGraph.is_capturing, "a tensor was read in a capture"
    return tensor.item()


def graphed(function, capture_step):
    graph, calls, kept = torch.cuda.CUDAGraph(), [], []

    def call():
        calls.append(None)
        if len(calls) < capture_step:
            return function()
        if len(calls) == capture_step:
            torch.cuda.synchronize()
            graph.capture_begin()
            scratch = torch.empty(CAPTURE_BYTES, dtype=torch.uint8, device="cuda")
            kept.append(function())
            del scratch
            graph.capture_end()
        graph.replay()
        return kept[0]

    return call


def train(words):
    from megatron.core import full_cuda_graph
    from megatron.core.optimizer import optimizer, optimizer_cuda_graph
    from megatron.core.transformer import cuda_graphs

    torch.manual_seed(0)
    torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be captured
    model, batch = torch.nn.Linear(8, 1).cuda(), torch.ones(4, 8, device="cuda")
    adam = torch.optim.Adam(model.parameters(), 0.01, capturable=batch.is_cuda)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    if "set-up" in words:
        adam.step()

    def forward_backward():
        adam.zero_grad(set_to_none=False)
        model(batch).square().sum().backward()

    def clip_and_step():
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1e6)
        adam.step()
        return norm

    def update():
        return optimizer.MegatronOptimizer().step(clip_and_step)

    warm_up = {"cuda_graph_warmup_steps": 10**9 if "endless-warm-up" in words else 3}
    capture_step = 10**9 if "never-captured" in words else 4
    if "optimizer" in words:
        optimizer_cuda_graph.OptimizerCudaGraphWrapper(**warm_up)
        update = graphed(update, capture_step)
    if "iteration" in words:
        full_cuda_graph.FullCudaGraphWrapper(**warm_up)
    if "layers" in words:
        cuda_graphs.TECudaGraphHelper(config=SimpleNamespace(**warm_up))
    if "iteration" in words or "layers" in words:
        forward_backward = graphed(forward_backward, capture_step)
    for step in range(1, 5 if "ends-early" in words else 21):
        forward_backward()
        update()
        print("finished step", step)


def write_megatron(folder):
    files = {
        name: f"class {kind}:\n    def __init__(self, **given): vars(self).update(given)\n"
        for name, kind in MEGATRON.items()
    }
    files["core/optimizer/optimizer.py"] = OPTIMIZER
    files["core/optimizer/__init__.py"] = "from . import optimizer"
    for name, source in files.items():
        path = folder / "megatron" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    (folder / "train.py").write_text("import sys, graphed\ngraphed.train(sys.argv[1:])\n")


def run_in_probe(folder, name, plan, words):
    import atexit

    from stepdiff.probe.__main__ import main

    (folder / name).mkdir()
    sys.stdout = sys.stderr = (folder / name / "train.log").open("w", buffering=1)
    os.environ["STEPDIFF_PROBE"] = json.dumps(plan | {"folder": str(folder / name)})
    sys.argv = ["probe", str(folder / "train.py"), *words.split()]
    try:
        main()
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
    os._exit(0)


if __name__ == "__main__":
    import torch._dynamo  # an optimizer's first step would import it in every run

    folder, devices = Path(sys.argv[1]), sys.argv[2]
    write_megatron(folder)
    if devices == "none":
        torch.cuda.CUDAGraph, torch.Tensor.__float__ = MockGraph, read_unless_capturing
    world = {"devices": devices, "peers": "real", "ranks": 1}
    children = [
        os.fork() or run_in_probe(folder, name, world | plan, words)
        for name, (plan, words) in json.loads(sys.argv[3]).items()
    ]
    for child in children:
        os.waitpid(child, 0)
