"""Prints what the fake collectives do on a real GPU: eagerly, on a side stream, and in a graph."""

import json

import torch
import torch.distributed as dist

from stepdiff.probe import fake_peers
from stepdiff.probe.plan import Plan

STALL_CYCLES = 200_000_000  # about 0.1 s

fake_peers.install(Plan("", "each", "fake", 2, 0))
seen = {"started CUDA": torch.cuda.is_initialized()}
dist.init_process_group("nccl")
own, side = torch.tensor([1.0, 2.0], device="cuda"), torch.cuda.Stream()
outputs = summed, gathered, scattered, exchanged = [own.new_empty(size) for size in (2, 4, 1, 2)]


def communicate(stall=0):
    """Only the wait joins the side stream, and a capture fails if a stream is not joined."""
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(stall)
        with dist._coalescing_manager(async_ops=True) as gather:
            dist.all_gather_into_tensor(gathered, own)
    summed.copy_(own)
    dist.all_reduce(summed)
    dist.reduce_scatter_tensor(scattered, own, async_op=True).wait()
    dist.all_to_all_single(exchanged, own)
    gather.wait()


def allocations():
    return torch.cuda.memory_stats()["allocation.all.allocated"]


before = allocations()
torch.cuda.set_sync_debug_mode("error")
communicate()
torch.cuda.set_sync_debug_mode("default")
seen["allocations"] = allocations() - before
seen["eager"] = [output.tolist() for output in outputs]
seen["versions"] = [output._version for output in outputs[1:]]

gathered.zero_()
communicate(STALL_CYCLES)
seen["after a stalled stream"] = gathered.tolist()

with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    communicate()
own.add_(2)
graph.replay()
seen["replayed"] = [output.tolist() for output in outputs]
print(json.dumps(seen))
