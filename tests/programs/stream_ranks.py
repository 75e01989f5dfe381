"""Races between Megatron-FSDP v2's streams. Run as a script, it needs a GPU and prints who won.

Each race stalls one stream and says whether the weights that were used were still the right ones.
"""

import contextlib
import itertools
import json
from unittest import mock

import torch
import torch.distributed as dist
from megatron.core.distributed.fsdp.src.megatron_fsdp import experimental as fsdp
from torch import nn
from torch.distributed.tensor import Shard, init_device_mesh

WIDTH, LAYERS = 4, 3
STALL_CYCLES = 500_000_000  # about 0.3 s, in which the host enqueues a whole pass


def sharded_layers():
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS))).cuda()
    mesh = init_device_mesh("cuda", (dist.get_world_size(),))
    with fsdp.fully_shard_context(fsdp.FsdpContext()):
        for module in (*model, model):
            fsdp.fully_shard(module, mesh, fsdp.Placements([0], *[[Shard(0)]] * 3))
    return model


@torch.no_grad()
def update(model, value):
    for index, layer in enumerate(model):
        layer.weight.to_local().fill_(value + index)


def computes_with(model, value):
    """With constant weights, the output and the input's gradient are one exact product."""
    batch = torch.ones(1, WIDTH, device="cuda", requires_grad=True)
    output = model(batch)
    output.sum().backward()
    right = WIDTH**LAYERS * value * (value + 1) * (value + 2)
    return output.tolist() == batch.grad.tolist() == [[right] * WIDTH]


def late_update(model, value, stall):
    stall()
    update(model, value)
    return computes_with(model, value)


def late_gather(model, value, stall):
    update(model, value)
    torch.cuda.synchronize()
    with torch.cuda.stream(model.context.allgather_stream):
        stall()
    return computes_with(model, value)


def late_compute(model, value, stall):
    """The first layer's memory is released, and taken by the last, before the first has run."""
    update(model, value)
    torch.cuda.synchronize()
    with model[0].register_forward_pre_hook(lambda layer, inputs: stall()):
        return computes_with(model, value)


def late_update_and_idle_release(model, value, stall):
    """As an external scheduler would, with no hook of the root's to order the gather."""
    stall()
    update(model, value)
    model[0].reshard()
    model[0].unshard()
    gathered = model[0].weight.detach().clone()
    model[0].reshard()
    return gathered.tolist() == [[value] * WIDTH] * WIDTH


def races(model, stall):
    seen, values = {}, itertools.count(1, LAYERS)
    for race in (late_update, late_gather, late_compute, late_update_and_idle_release):
        seen[race.__name__] = race(model, next(values), stall)
        torch.cuda.synchronize()
    return seen


def enqueued():
    """Without a GPU: all that the races put on each stream, in order."""
    log, names, events = [], itertools.count(), itertools.count()

    class Stream:
        device = torch.device("cpu")

        def __init__(self, device=None):
            self.name = next(names)

        def record_event(self):
            log.append([self.name, "record", event := next(events)])
            return event

        def wait_event(self, event):
            log.append([self.name, "wait", event])

        def wait_stream(self, stream):
            self.wait_event(stream.record_event())

    current, switches = [Stream()], itertools.count()

    @contextlib.contextmanager
    def switch(stream):
        next(switches)
        current.append(stream)
        yield
        current.pop()

    def logged(owner, name, does_work=lambda *args: True):
        function = getattr(owner, name)

        def call(*args, **kwargs):
            if does_work(*args):
                log.append([current[-1].name, name])
            return function(*args, **kwargs)

        return mock.patch.object(owner, name, call)

    with (
        mock.patch.multiple(
            torch.cuda, Stream=Stream, stream=switch, current_stream=lambda device=None: current[-1]
        ),
        logged(dist, "all_gather_into_tensor"),
        logged(dist, "reduce_scatter_tensor"),
        logged(fsdp.DBuffer, "reallocate_storage"),
        logged(fsdp.DBuffer, "release_storage", lambda buffer: buffer.is_allocated),
    ):
        right = races(sharded_layers(), lambda: None)
    return {"log": log, "switches": next(switches), "right": right}


def on_real_streams():
    from stepdiff.probe import fake_peers
    from stepdiff.probe.plan import Plan

    fake_peers.install(Plan(folder="", devices="each", peers="fake", ranks=2, steps=0))
    dist.init_process_group()
    model = sharded_layers()
    races(model, lambda: torch.cuda._sleep(1))  # loading kernels and allocating would synchronise
    seen = {"with waits": races(model, lambda: torch.cuda._sleep(STALL_CYCLES))}
    torch.cuda.Stream.wait_event = torch.cuda.Stream.wait_stream = lambda stream, other: None
    return seen | {"without waits": races(model, lambda: torch.cuda._sleep(STALL_CYCLES))}


if __name__ == "__main__":
    print(json.dumps(on_real_streams()))
