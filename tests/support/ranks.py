"""Runs a function on real gloo ranks without a GPU, in a process of its own.

The ranks are forked after the imports, which cost more than everything else together.
"""

import gc
import importlib
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def on_ranks(function, count, *, peers="real", path=()):
    """`function` is "module:name". Returns what it returned on each rank that exists."""
    folders = [*path, ROOT / "cases/core_driver", ROOT / "tests/programs", ROOT / "tests", ROOT]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, folders)),
        "OMP_NUM_THREADS": "1",
        "PYTHONWARNINGS": "ignore",
        "CUDA_VISIBLE_DEVICES": "",
    }
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-P", __file__, function, str(count), peers, folder]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return [json.loads(file.read_text()) for file in sorted(Path(folder).glob("*.json"))]


def _rank(function, rank, count, folder):
    from datetime import timedelta

    import torch.distributed as dist

    os.environ.update(RANK=str(rank), WORLD_SIZE=str(count))
    dist.init_process_group(
        "nccl",
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=count,
        timeout=timedelta(seconds=120),
    )
    Path(folder, f"{rank}.json").write_text(json.dumps(function()))
    dist.barrier()


def without_a_gpu(count, peers, folder):
    from stepdiff.probe import fake_peers, workarounds
    from stepdiff.probe.devices import no_gpu
    from stepdiff.probe.plan import Plan

    plan = Plan(folder=folder, devices="none", peers=peers, ranks=count, steps=0)
    no_gpu.install(plan)
    if peers == "fake":
        fake_peers.install(plan)
    workarounds.install(plan)
    importlib.import_module("torch._dynamo")  # each rank would, on making an optimizer


def forked(function, count, folder, peers="real"):
    """The ranks, started. Each writes its result to the folder."""
    ranks = [
        multiprocessing.get_context("fork").Process(
            target=_rank, args=(function, rank, count, folder)
        )
        for rank in range(1 if peers == "fake" else count)
    ]
    for process in ranks:
        process.start()
    return ranks


def _launch(name, count, peers, folder):
    os.nice(10)  # or these ranks starve the timed runs of the tests beside them
    gc.disable()
    without_a_gpu(count, peers, folder)
    module, function = name.split(":")
    ranks = forked(getattr(importlib.import_module(module), function), count, folder, peers)
    for process in ranks:
        process.join()
    os._exit(any(process.exitcode for process in ranks))


if __name__ == "__main__":
    _launch(sys.argv[1], int(sys.argv[2]), sys.argv[3], sys.argv[4])
