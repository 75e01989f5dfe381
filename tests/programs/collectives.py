"""Every rank passes the same input to each collective, as fake peers are taken to."""

from functools import partial
from types import SimpleNamespace
from unittest import mock
from unittest.mock import DEFAULT

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import all_gather_into_tensor, reduce_scatter_tensor
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from stepdiff.probe.facts.collectives import CollectiveCounter
from stepdiff.probe.fake_peers import check, filling
from stepdiff.probe.hooks.operators import operators
from stepdiff.probe.plan import Plan


def own(count=4):
    return torch.arange(1.0, count + 1, device="cuda")


def unfilled(count):
    return torch.full((count,), -7.0, device="cuda")


def results():
    size, world, seen = dist.get_world_size(), dist.group.WORLD, {}

    def note(name, output, collective, *args, **kwargs):
        collective(output, *args, **kwargs)
        seen[name] = output

    for op in ("SUM", "AVG", "MAX"):
        note(f"all_reduce {op}", own(), dist.all_reduce, getattr(dist.ReduceOp, op))
    note("reduce", own(), dist.reduce, 0)
    note("broadcast", own(), dist.broadcast, 0)
    note("all_gather", unfilled(4 * size), all_gather_into_tensor, own())
    buffer = torch.cat([own()] * size)
    note("all_gather in place", buffer, all_gather_into_tensor, buffer.chunk(size)[dist.get_rank()])
    note("reduce_scatter", unfilled(2), reduce_scatter_tensor, own(2 * size))
    note("all_to_all", unfilled(2 * size), dist.all_to_all_single, own(2 * size))
    sent = [3] + [1] * (size - 1)
    received = [sent[dist.get_rank()]] * size
    note("uneven", unfilled(sum(received)), dist.all_to_all_single, own(sum(sent)), received, sent)

    with dist._coalescing_manager(world):
        note("coalesced all_gather", unfilled(4 * size), all_gather_into_tensor, own())
    with dist._coalescing_manager(world, async_ops=True) as pending:
        note("coalesced reduce_scatter", unfilled(2), reduce_scatter_tensor, own(2 * size))
    pending.wait()

    seen["functional all_reduce"] = functional.all_reduce(own(), "sum", world)
    seen["functional maximum"] = functional.all_reduce(own(), "max", world)
    seen["functional all_gather"] = functional.all_gather_tensor(own(), 0, world)
    seen["functional scatter"] = functional.reduce_scatter_tensor(own(2 * size), "sum", 0, world)
    seen["functional all_to_all"] = functional.all_to_all_single(own(2 * size), None, None, world)

    side = dist.new_group(backend="gloo")
    dist.barrier(side)
    dist.monitored_barrier(side)
    objects = [None] * size
    dist.all_gather_object(objects, {"shape": [2, 3]}, group=side)
    return {name: tensor.tolist() for name, tensor in seen.items()} | {"objects": objects}


def gradient_after_gathering_into_a_saved_tensor():
    weight = own(2 * dist.get_world_size())
    batch = torch.ones_like(weight, requires_grad=True)
    loss = (weight * batch).sum()
    all_gather_into_tensor(weight, weight[:2])
    loss.backward()
    return batch.grad.tolist()


def operators_without_a_stand_in():
    return sorted(operators().keys() - filling.FILLS.keys())


def counted_gather_at_the_root():
    """gloo does not have this collective, and torch 2.11 does not either."""
    if not hasattr(dist, "gather_single"):
        return None
    counter = CollectiveCounter(Plan("", "none", "fake", 2, 3, "snapshot"))
    counter.step_ended(2)
    dist.gather_single(own(2), gathered := unfilled(4), 0)
    [row] = counter.step_ended(3)["rows"]
    return [gathered.tolist(), row["kind"], row["bytes"]]


def refusals_of_an_unknown_torch():
    """Stands for a torch that sends reduce-scatters past the stand-ins, and adds a collective."""
    with mock.patch.dict(filling.FILLS):
        del filling.FILLS["broadcast_"]
        filling.fill_collectives()
    with pytest.raises(NotImplementedError) as unknown:
        dist.broadcast(own(), 0)
    skipped = operators()["_reduce_scatter_base_"]
    skipped.replace(skipped._on_backend)
    with (
        mock.patch.multiple(dist, init_process_group=DEFAULT, destroy_process_group=DEFAULT),
        pytest.raises(RuntimeError) as bypassed,
    ):
        check.check_collectives()
    return [str(unknown.value), str(bypassed.value)]


def gradients_under_torchs_own_wrappers():
    """DDP reads its gradients from the collective's future: in C++, or in a hook in Python."""

    group = dist.new_group()
    ddp = partial(DistributedDataParallel, process_group=group)

    def hooked(model):
        wrapped = ddp(model)
        wrapped.register_comm_hook(group, default_hooks.allreduce_hook)
        return wrapped

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    wrappers = {
        "ddp": ddp,
        "unused": partial(ddp, find_unused_parameters=True),
        "hooked": hooked,
        "fsdp2": partial(fully_shard, mesh=mesh),
    }
    seen = {}
    for name, wrap in wrappers.items():
        model = wrap(torch.nn.Linear(2, 2, bias=False))
        for _ in range(3):  # DDP rebuilds its buckets in the second step
            model.zero_grad()
            model(own(2)).sum().backward()
        [gradient] = (weight.grad for weight in model.parameters())
        seen[name] = getattr(gradient, "_local_tensor", gradient)[0].tolist()
    return seen


def on_a_fake_rank():
    return {
        function.__name__: function()
        for function in (
            gradient_after_gathering_into_a_saved_tensor,
            operators_without_a_stand_in,
            counted_gather_at_the_root,
            streams_that_each_wait_joins,
            gradients_under_torchs_own_wrappers,
            refusals_of_an_unknown_torch,
        )
    }


def streams_that_each_wait_joins():
    """Stand-in streams, by name, whose events note that they were waited for."""
    joined = []

    def issue_on(name):
        event = SimpleNamespace(wait=lambda: joined.append(name))
        torch.cuda.current_stream = lambda: SimpleNamespace(record_event=lambda: event)

    world, size = dist.group.WORLD, dist.get_world_size()
    issue_on("gather")
    with dist._coalescing_manager(world, async_ops=True) as gather:
        all_gather_into_tensor(own(4 * size), own())
    issue_on("reduce")
    reduce = dist.all_reduce(own(), async_op=True)
    issue_on("blocking")
    dist.all_reduce(own())
    before = list(joined)
    reduce.wait()
    gather.wait()
    return [before, joined]
