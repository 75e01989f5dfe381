import subprocess
import sys

import pytest

pytest.importorskip("torch")

# Two forked ranks, so that torch is imported once. CPU tensors take the same path as CUDA ones.
RANKS = """
import os, sys
import torch, torch.distributed as dist
from torch.distributed import _coalescing_manager as coalesced
from stepdiff.probe.devices import shared_gpu
from stepdiff.probe.plan import Plan

child = os.fork()
rank = int(child == 0)
shared_gpu.install(Plan("", "shared", "real", 2, 1, backend="gloo"))
dist.init_process_group("nccl", init_method="file://" + sys.argv[1], rank=rank, world_size=2)

gathered, scattered = torch.full((2, 2), rank + 1.0), torch.arange(4.0) * (rank + 1)
summed = torch.tensor([rank + 1.0])
with coalesced(async_ops=True) as gathering:
    dist.all_gather_into_tensor(gathered, gathered[rank])
gathering.wait()
with coalesced():
    dist.reduce_scatter_tensor(scattered.view(2, 2)[rank], scattered, dist.ReduceOp.AVG)
with coalesced():
    dist.all_reduce(summed)
dist.barrier()
if rank == 0:
    print("result", gathered.tolist(), gathered._version, scattered.tolist(), summed.tolist())
    os.waitpid(child, 0)
sys.stdout.flush()
os._exit(0)
"""


def test_coalesced_collectives_work_in_place_on_gloo(tmp_path):
    command = [sys.executable, "-c", RANKS, str(tmp_path / "store")]
    printed = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert "result [[1.0, 1.0], [2.0, 2.0]] 0 [0.0, 1.5, 2.0, 3.0] [3.0]" in printed.stdout
