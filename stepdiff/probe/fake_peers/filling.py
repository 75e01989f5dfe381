"""Fills each collective's outputs as if every peer had passed the same input as this rank."""

import threading
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FakeWork, _create_work_from_future
from torch.nn.parallel import DistributedDataParallel

from stepdiff.probe.fake_peers.reductions import sum_reader
from stepdiff.probe.hooks.operators import Kernel, Operator, operators, tensors_in

Tensors = Sequence[torch.Tensor]
DONE = FakeWork()
_latest = threading.local()
_groups_of_ddp: set[dist.ProcessGroup] = set()


def fill_collectives() -> None:
    is_sum = sum_reader()
    for name, operator in operators().items():
        operator.replace(_kernel(operator, is_sum) if name in FILLS else _refusal(operator))
    # These two are no operators, and torch's fake backend does not have them.
    dist.ProcessGroup._start_coalescing = lambda group, device: None
    dist.ProcessGroup._end_coalescing = lambda group, device: Pending()
    _note_groups_of_ddp()


def _note_groups_of_ddp() -> None:
    init = DistributedDataParallel.__init__

    @wraps(init)
    def noting(ddp: Any, *args: Any, **kwargs: Any) -> None:
        init(ddp, *args, **kwargs)
        _groups_of_ddp.add(ddp.process_group)

    DistributedDataParallel.__init__ = noting


def _work_with_future(outputs: Any) -> Any:
    """Return a work whose future holds the outputs, which is where torch's DDP reads them.

    Only DDP's groups get one, since a future keeps its tensors alive and would change the peak.
    """
    tensors = list(tensors_in(outputs))
    on_gpus = {tensor.device for tensor in tensors if tensor.device.type == "cuda"}
    future = torch.futures.Future(devices=list(on_gpus))  # waiting for it joins this stream
    future.set_result(tensors)
    return _create_work_from_future(future)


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


def _kernel(operator: Operator, is_sum: Callable[[Any], bool]) -> Kernel:
    fill, group_at = FILLS[operator.name], operator.group_at
    reduction_at, async_at = operator.reduction_at, operator.async_at
    splits_at = operator.position("input_split_sizes")
    has_stream = fill not in (_leave, _receive)

    def fake_collective(keys: Any, *args: Any) -> Any:
        group = operator.group(args)
        given = [*args[:group_at], group.size()]
        if reduction_at is not None:
            given.append(is_sum(args[reduction_at]))
        if splits_at is not None:
            given.append(args[splits_at])
        fill(*given)
        # The dispatcher leaves out last arguments that have their default, which here is True.
        is_async = async_at is None or async_at >= len(args) or args[async_at]
        if has_stream and is_async and group in _groups_of_ddp:
            return operator.result(args, _work_with_future(args[0]))
        # C++ holds only the base of a Pending, so Python must hold it until the caller does.
        _latest.work = Pending() if has_stream and is_async else DONE
        return operator.result(args, _latest.work)

    return fake_collective


def _refusal(operator: Operator) -> Kernel:
    def refuse(*args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            f"stepdiff cannot simulate peers for the collective c10d::{operator.name} of torch "
            f"{torch.__version__}. Use a world with real ranks."
        )

    return refuse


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


def _reduce(output: torch.Tensor, own: torch.Tensor, size: int, is_sum: bool) -> None:
    """A sum of equal terms is a multiple; their mean, minimum and maximum are the term itself."""
    if is_sum and size > 1 and own.dtype != torch.bool:
        torch.mul(own.data, size, out=output.data)
    elif output is not own:
        output.data.copy_(own.data)


def _reduce_scatter(output: torch.Tensor, whole: torch.Tensor, size: int, is_sum: bool) -> None:
    _reduce(output, whole.data.reshape(-1)[: output.numel()].view_as(output), size, is_sum)


def _exchange(output: torch.Tensor, sent: torch.Tensor, size: int, splits: Sequence[int]) -> None:
    """Each peer sends what this rank sends to itself, unless the sizes asked for rule that out."""
    own = sent.data[: splits[0] if len(splits) else len(sent) // size]
    if output.numel() == own.numel() * size:
        _repeat(output, own, size)
    else:
        _fit(output, sent)


def _leave(*_: Any) -> None:
    pass


def _receive(tensors: Tensors, size: int) -> None:
    for tensor in tensors:
        tensor.data.zero_()


def _reduce_in_place(tensors: Tensors, size: int, is_sum: bool) -> None:
    for tensor in tensors:
        _reduce(tensor, tensor, size, is_sum)


def _gather_into_lists(outputs: Sequence[Tensors], inputs: Tensors, size: int) -> None:
    for gathered, own in zip(outputs, inputs, strict=False):  # only the root has outputs
        for output in gathered:
            _fit(output, own)


def _gather_by_rank(outputs: Sequence[Tensors], inputs: Tensors, size: int) -> None:
    for of_one_rank in outputs:
        for output, own in zip(of_one_rank, inputs, strict=True):
            _fit(output, own)


def _gather_at_root(output: torch.Tensor, own: torch.Tensor, size: int) -> None:
    if output.numel():
        _repeat(output, own, size)


def _scatter(outputs: Tensors, inputs: Sequence[Tensors], size: int) -> None:
    if inputs:
        _fit(outputs[0], inputs[0][0])
    else:
        outputs[0].data.zero_()


def _reduce_scatter_list(output: torch.Tensor, pieces: Tensors, size: int, is_sum: bool) -> None:
    _reduce_scatter(output, pieces[0], size, is_sum)


def _exchange_lists(outputs: Tensors, inputs: Tensors, size: int) -> None:
    for output in outputs:
        _fit(output, inputs[0])


def _each(fill: Callable[..., None]) -> Callable[..., None]:
    def fill_each(outputs: Tensors, inputs: Sequence[Any], *rest: Any) -> None:
        for output, own in zip(outputs, inputs, strict=True):
            fill(output, own, *rest)

    return fill_each


# Each takes the operator's tensors and the group's size. Where the schema has them, there follow
# whether the reduction is a sum, and the input's split sizes.
FILLS: dict[str, Callable[..., None]] = {
    **dict.fromkeys(("broadcast_", "send", "barrier", "monitored_barrier_"), _leave),
    **dict.fromkeys(("recv_", "recv_any_source_"), _receive),
    **dict.fromkeys(("allreduce_", "allreduce_coalesced_", "reduce_"), _reduce_in_place),
    **dict.fromkeys(("allgather_", "gather_"), _gather_into_lists),
    "allgather_coalesced_": _gather_by_rank,
    "_allgather_base_": _repeat,
    "allgather_into_tensor_coalesced_": _each(_repeat),
    "gather_into_tensor_": _gather_at_root,
    "scatter_": _scatter,
    "reduce_scatter_": _each(_reduce_scatter_list),
    "_reduce_scatter_base_": _reduce_scatter,
    "reduce_scatter_tensor_coalesced_": _each(_reduce_scatter),
    "alltoall_": _exchange_lists,
    "alltoall_base_": _exchange,
}
