"""Lets one process play rank 0 of many, on a GPU or a CPU.

torch's fake process group leaves most outputs uninitialised, which derails MoE routing. Here each
collective gives what it would if every peer had passed the same input as this rank. That takes at
most two kernels a tensor, no allocation and no synchronisation. Sizes and counts stay consistent;
gathered weights do not, so the loss means nothing.
"""

import os
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeWork
from torch.distributed import distributed_c10d as c10d

from stepdiff.probe.plan import Plan

Tensors = Sequence[torch.Tensor]
DONE = FakeWork()
_libraries: list[Any] = []  # an operator's override lasts as long as its library


def install(plan: Plan) -> None:
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE=str(plan.ranks))
    _make_every_group_fake(plan.ranks)
    # On the class, so that names imported earlier and coalesced calls end up here as well.
    for name, method in vars(Collectives).items():
        if callable(method):
            setattr(dist.ProcessGroup, name, method)
    _fill_functional_collectives()
    _replace_what_needs_a_peer()
    plan.stand_ins.append(f"a fake process group for {plan.ranks - 1} peers that mirror rank 0")


def _replace_what_needs_a_peer() -> None:
    """A peer's objects would be this rank's own; the checked barrier insists on gloo."""
    broadcast = c10d.broadcast_object_list

    def broadcast_own(
        object_list: Any, src: Any = None, group: Any = None, *_: Any, **__: Any
    ) -> None:
        broadcast(object_list, 0, group, torch.device("cpu"))

    def monitored_barrier(group: Any = None, *_: Any, **__: Any) -> None:
        if group != dist.GroupMember.NON_GROUP_MEMBER:
            (group or dist.group.WORLD).monitored_barrier()

    for module in (dist, c10d):
        module.broadcast_object_list, module.monitored_barrier = broadcast_own, monitored_barrier


def _make_every_group_fake(world_size: int) -> None:
    import torch.testing._internal.distributed.fake_pg  # noqa: F401  (registers the backend)

    init, new_group = c10d.init_process_group, c10d._new_process_group_helper

    def init_process_group(*args: Any, **kwargs: Any) -> None:
        init("fake", store=dist.HashStore(), rank=0, world_size=world_size)

    def fake_group(
        size: int, rank: int, ranks: Any, backend: str, *args: Any, **kwargs: Any
    ) -> Any:
        kwargs.update(backend_options=None, device_id=None)
        return new_group(size, rank, ranks, c10d.Backend("fake"), *args, **kwargs)

    dist.init_process_group = c10d.init_process_group = init_process_group
    c10d._new_process_group_helper = fake_group


# These write through `.data`: like NCCL, they must leave autograd's version counters alone.


def _repeat(output: torch.Tensor, piece: torch.Tensor, times: int) -> None:
    if piece.numel():
        # Expanded first, because `copy_` refuses a dense source that is part of its target.
        output.data.view(times, -1).copy_(piece.data.reshape(1, -1).expand(times, -1))


def _fit(output: torch.Tensor, source: torch.Tensor) -> None:
    """Fill `output` with as much of `source` as there is, then zeros."""
    if output.shape == source.shape:
        output.data.copy_(source.data)
        return
    target, values = output.data.view(-1), source.data.reshape(-1)[: output.numel()]
    target[: len(values)].copy_(values)
    if len(values) < len(target):
        target[len(values) :].zero_()


def _reduce(output: torch.Tensor, own: torch.Tensor, size: int, options: Any) -> None:
    """A sum of equal terms is a multiple; their mean, minimum and maximum are the term itself."""
    summed = options is None or options.reduceOp == dist.ReduceOp.SUM
    if summed and size > 1 and own.dtype != torch.bool:
        torch.mul(own.data, size, out=output.data)
    elif output is not own:
        output.data.copy_(own.data)


def _reduce_scatter(output: torch.Tensor, whole: torch.Tensor, size: int, options: Any) -> None:
    _reduce(output, whole.data.reshape(-1)[: output.numel()].view_as(output), size, options)


def _exchange(output: torch.Tensor, sent: torch.Tensor, size: int, splits: Sequence[int]) -> None:
    """Each peer sends what this rank sends to itself, unless the sizes asked for rule that out."""
    own = sent.data[: splits[0] if len(splits) else len(sent) // size]
    if output.numel() == own.numel() * size:
        _repeat(output, own, size)
    else:
        _fit(output, sent)


class Pending(FakeWork):
    """As with NCCL, waiting orders the caller's stream after the collective's.

    Megatron-FSDP v1 joins its gather stream in no other way, and a CUDA graph has to join them all.
    """

    def __init__(self) -> None:
        super().__init__()
        self.filled = torch.cuda.current_stream().record_event()

    def wait(self, timeout: Any = None) -> bool:
        self.filled.wait()
        return True


def _work(options: Any) -> Any:
    """A coalesced gather comes without options, and then counts as asynchronous, as in torch."""
    return Pending() if getattr(options, "asyncOp", True) else DONE


class Collectives:
    """The methods of ProcessGroup that torch.distributed calls. Broadcasts need no filling."""

    def allreduce(self: Any, tensors: Tensors, opts: Any = None) -> Any:
        for tensor in tensors:
            _reduce(tensor, tensor, self.size(), opts)
        return _work(opts)

    allreduce_coalesced = reduce = allreduce

    def allgather(self: Any, outputs: Sequence[Tensors], inputs: Tensors, opts: Any = None) -> Any:
        for gathered, own in zip(outputs, inputs, strict=False):
            for output in gathered:
                _fit(output, own)
        return _work(opts)

    gather = allgather

    def _allgather_base(self: Any, output: Any, own: Any, opts: Any = None) -> Any:
        _repeat(output, own, self.size())
        return _work(opts)

    def allgather_into_tensor_coalesced(
        self: Any, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Any:
        for output, own in zip(outputs, inputs, strict=True):
            _repeat(output, own, self.size())
        return _work(opts)

    def scatter(self: Any, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None) -> Any:
        if inputs:
            _fit(outputs[0], inputs[0][0])
        else:
            outputs[0].data.zero_()
        return _work(opts)

    def reduce_scatter(
        self: Any, outputs: Tensors, inputs: Sequence[Tensors], opts: Any = None
    ) -> Any:
        for output, pieces in zip(outputs, inputs, strict=True):
            _reduce_scatter(output, pieces[0], self.size(), opts)
        return _work(opts)

    def _reduce_scatter_base(self: Any, output: Any, whole: Any, opts: Any = None) -> Any:
        _reduce_scatter(output, whole, self.size(), opts)
        return _work(opts)

    def reduce_scatter_tensor_coalesced(
        self: Any, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Any:
        for output, whole in zip(outputs, inputs, strict=True):
            _reduce_scatter(output, whole, self.size(), opts)
        return _work(opts)

    def alltoall_base(
        self: Any, output: Any, sent: Any, output_splits: Any, input_splits: Any, opts: Any = None
    ) -> Any:
        _exchange(output, sent, self.size(), input_splits)
        return _work(opts)

    def alltoall(self: Any, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Any:
        for output in outputs:
            _fit(output, inputs[0])
        return _work(opts)

    def recv(self: Any, tensors: Tensors, source: int, tag: int) -> Any:
        for tensor in tensors:
            tensor.data.zero_()
        return DONE

    def barrier(self: Any, *args: Any, **kwargs: Any) -> Any:
        return DONE

    monitored_barrier = _start_coalescing = _end_coalescing = barrier


def _fill_functional_collectives() -> None:
    """DTensor's collectives reach the group from C++, where only gathers are filled."""

    def all_reduce(own: Any, op: str, group: Any) -> Any:
        if isinstance(group, str):
            group = c10d._resolve_process_group(group)
        return own * group.size() if op == "sum" and own.dtype != torch.bool else own.clone()

    def reduce_scatter_tensor(whole: Any, op: str, size: int, group: Any) -> Any:
        return all_reduce(whole[: len(whole) // size], op, group)

    def all_to_all_single(sent: Any, output_splits: Any, input_splits: Any, group: Any) -> Any:
        output = sent.new_empty((sum(output_splits), *sent.shape[1:]))
        _exchange(output, sent, len(input_splits), input_splits)
        return output

    library = torch.library.Library("_c10d_functional", "IMPL")
    for collective in (all_reduce, reduce_scatter_tensor, all_to_all_single):
        for device in ("CPU", "CUDA"):
            library.impl(collective.__name__, collective, device)
    _libraries.append(library)
