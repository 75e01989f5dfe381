"""Steps that issue every kind of collective, each from a function of its own."""

import threading

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed import all_gather_into_tensor, all_reduce, reduce_scatter_tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from stepdiff.probe.facts.collectives import CollectiveCounter
from stepdiff.probe.hooks.operators import operators
from stepdiff.probe.plan import Plan


def floats(count):
    return torch.ones(count, device="cuda")


def bound_early():
    total = floats(10)
    all_reduce(total)
    assert total[0] == 2
    all_reduce(floats(5).half(), async_op=True).wait()
    all_reduce(floats(1), group=ALONE)
    all_gather_into_tensor(floats(6), floats(3))
    reduce_scatter_tensor(floats(4), floats(8))


def rooted():
    dist.broadcast(floats(1), 0)
    dist.reduce(floats(2), 0)
    dist.gather(floats(3), None if RANK else [floats(3), floats(3)], 0)
    dist.scatter(floats(4), None if RANK else [floats(4), floats(4)], 0)


def in_lists():
    dist.all_gather([floats(2), floats(2)], floats(2))
    dist.reduce_scatter(floats(3), [floats(3), floats(3)])
    dist.all_to_all_single(floats(8), floats(8))


def coalesced():
    with dist._coalescing_manager(WORLD):
        all_gather_into_tensor(floats(2), floats(1))
        all_gather_into_tensor(floats(4), floats(2))
    with dist._coalescing_manager(WORLD, async_ops=True) as pending:
        all_reduce(floats(3))
        all_reduce(floats(4))
    pending.wait()


def point_to_point():
    for call in (dist.recv, dist.send) if RANK else (dist.send, dist.recv):
        call(floats(2), PEER)
    batch = [dist.P2POp(call, floats(5), PEER) for call in (dist.isend, dist.irecv)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()


def barriers():
    dist.barrier()
    dist.monitored_barrier()


def objects():
    dist.broadcast_object_list([7], 0)


def functionally():
    assert functional.all_reduce(floats(1), "sum", WORLD)[0] == 2
    functional.all_gather_tensor(floats(2), 0, WORLD).wait()
    functional.reduce_scatter_tensor(floats(4), "sum", 0, WORLD).wait()
    functional.all_to_all_single(floats(6), None, None, WORLD).wait()
    functional.broadcast(floats(7), 0, WORLD).wait()
    for tensor in functional.all_reduce_coalesced([floats(2), floats(3)], "sum", WORLD):
        tensor.wait()


def with_dtensor():
    DTensor.from_local(floats(3), MESH, [Shard(0)]).full_tensor()
    DTensor.from_local(floats(4), MESH, [Partial()]).redistribute(MESH, [Replicate()])
    DTensor.from_local(floats(6), MESH, [Partial()]).redistribute(MESH, [Shard(0)])


def on_a_bare_thread():
    thread = threading.Thread(target=all_reduce, args=(floats(9),))
    thread.start()
    thread.join()


def every_other_step():
    all_reduce(floats(100))


def through_ddp(model):
    model(floats(4)).sum().backward()


def kernels():
    is_replaced = torch._C._dispatch_has_kernel_for_dispatch_key("c10d::send", "BackendSelect")
    return is_replaced, [operator.kernel for operator in operators().values()]


def train(purpose):
    """What the probe would write for run.json, and whether it left torch as it was."""
    is_fake = dist.get_backend() == "fake"  # whose work has no result, which DDP needs
    counter = CollectiveCounter(Plan("", "none", "fake" if is_fake else "real", 2, 7, purpose))
    model = torch.nn.Linear(4, 4)
    model = model if is_fake else torch.nn.parallel.DistributedDataParallel(model)
    registered, is_untouched = kernels(), []
    for step in range(1, 6):
        for part in (bound_early, rooted, in_lists, coalesced, point_to_point, barriers, objects):
            part()
        for part in (
            functionally,
            with_dtensor,
            on_a_bare_thread,
            *[every_other_step] * (step % 2),
        ):
            part()
        through_ddp(model)
        is_untouched.append(kernels() == registered)
        counted = counter.step_ended(step)
    return {"counted": counted, "untouched": is_untouched}


def profiled_and_timed():
    global RANK, PEER, WORLD, MESH, ALONE
    RANK, PEER, WORLD = dist.get_rank(), 1 - dist.get_rank(), dist.group.WORLD
    MESH, ALONE = init_device_mesh("cuda", (2,)), [dist.new_group([r]) for r in range(2)][RANK]
    return {purpose: train(purpose) for purpose in ("profile", "timing")}
