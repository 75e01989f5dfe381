"""Counts the calls and bytes of every collective by site, in steps that nobody times.

The profiler cannot: it records sizes only for NCCL, and fake peers never reach it.
"""

import sys
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import torch.distributed as dist

from stepdiff.probe.plan import Plan

FIRST_STEP, LAST_STEP = 3, 4  # the end of step 2 is the first that is seen

# torch.distributed's name, ProcessGroup's method, its operator, and which argument is the input.
# Python enters by the method, where our stand-ins are; C++, as in DDP's reducer, by the operator.
COLLECTIVES = (
    ("all_reduce", "allreduce", "allreduce_", 0),
    ("all_reduce", "allreduce_coalesced", "allreduce_coalesced_", 0),
    ("reduce", "reduce", "reduce_", 0),
    ("broadcast", "broadcast", "broadcast_", 0),
    ("all_gather", "allgather", "allgather_", 1),
    ("all_gather", "allgather_coalesced", "allgather_coalesced_", 1),
    ("all_gather_into_tensor", "_allgather_base", "_allgather_base_", 1),
    (
        "all_gather_into_tensor",
        "allgather_into_tensor_coalesced",
        "allgather_into_tensor_coalesced_",
        1,
    ),
    ("gather", "gather", "gather_", 1),
    ("scatter", "scatter", "scatter_", 1),
    ("reduce_scatter", "reduce_scatter", "reduce_scatter_", 1),
    ("reduce_scatter_tensor", "_reduce_scatter_base", "_reduce_scatter_base_", 1),
    (
        "reduce_scatter_tensor",
        "reduce_scatter_tensor_coalesced",
        "reduce_scatter_tensor_coalesced_",
        1,
    ),
    ("all_to_all", "alltoall", "alltoall_", 1),
    ("all_to_all_single", "alltoall_base", "alltoall_base_", 1),
    ("send", "send", "send", 0),
    ("recv", "recv", "recv_", 0),
    ("recv", "recv_anysource", "recv_any_source_", 0),
    ("barrier", "barrier", "barrier", None),
    ("monitored_barrier", "monitored_barrier", "monitored_barrier_", None),
)
# Functional collectives, and so DTensor's, end in those operators. Fake peers fill these sooner.
FILLED_BY_FAKE_PEERS = ("all_reduce", "reduce_scatter_tensor", "all_to_all_single")

NO_SITE = "(outside any site)"
_LIBRARIES = {"torch", "functorch", "stepdiff", *sys.stdlib_module_names}
_KEY = torch._C.DispatchKey.BackendSelect  # every call passes it, after autograd and subclasses


class CollectiveCounter:
    """Outside its steps, nothing of it is in torch."""

    def __init__(self, plan: Plan) -> None:
        self.fake_peers = plan.peers == "fake"
        self.last_step = min(_last_free_step(plan), LAST_STEP)
        self._counted: dict[str, Any] | None = None
        self._calls: Counter[tuple[str, str, int]] = Counter()
        self._bytes = self._calls.copy()
        self._installed = ExitStack()
        self._lock = threading.Lock()
        self._thread = threading.local()

    def step_ended(self, step: int) -> dict[str, Any] | None:
        """The counts as run.json has them, once they are complete."""
        if self.last_step < FIRST_STEP:
            return None
        if step == FIRST_STEP - 1:
            self._install()
        if step == self.last_step:
            self._installed.close()
            rows = [(*key, calls, self._bytes[key]) for key, calls in sorted(self._calls.items())]
            names = ("site", "kind", "ranks", "calls", "bytes")
            self._counted = {
                "steps": step - FIRST_STEP + 1,
                "rows": [dict(zip(names, row, strict=True)) for row in rows],
            }
        return self._counted

    def _install(self) -> None:
        for kind, method, operator, position in COLLECTIVES:
            if original := vars(dist.ProcessGroup).get(method):
                self._installed.callback(setattr, dist.ProcessGroup, method, original)
                self._count_method(kind, method, position)
            self._count_operator(kind, "c10d", operator, position)
        for kind in FILLED_BY_FAKE_PEERS if self.fake_peers else ():
            self._count_operator(kind, "_c10d_functional", kind, 0)

    def _count_method(self, kind: str, name: str, position: int | None) -> None:
        original = getattr(dist.ProcessGroup, name)

        def counted(group: Any, *args: Any, **kwargs: Any) -> Any:
            if position is not None and position >= len(args):  # by keyword: left to the operator
                return original(group, *args, **kwargs)
            with self._counting(kind, group, () if position is None else args[position]):
                return original(group, *args, **kwargs)

        setattr(dist.ProcessGroup, name, torch.compiler.disable(counted))

    def _count_operator(self, kind: str, space: str, name: str, position: int | None) -> None:
        if not (packet := getattr(getattr(torch.ops, space), name, None)):
            return  # this version of torch has no such call
        operator = packet.default
        arguments = [argument.name for argument in operator._schema.arguments]
        group_at = arguments.index("process_group" if space == "c10d" else "group_name")
        below = torch._C._dispatch_keyset_full_after(_KEY)

        def counted(keys: Any, *args: Any, **kwargs: Any) -> Any:
            own = () if position is None else args[position]
            with self._counting(kind, _process_group(args[group_at]), own):
                return operator.redispatch(keys & below, *args, **kwargs)

        library = torch.library.Library(space, "IMPL")
        self._installed.callback(library._destroy)
        library.impl(name, torch.compiler.disable(counted), _KEY.name, with_keyset=True)

    @contextmanager
    def _counting(self, kind: str, group: Any, own: Any) -> Iterator[None]:
        """Only the outermost call counts: one collective can be made of others."""
        is_inner = getattr(self._thread, "is_inside", False)
        tensors = list(_tensors(own))
        # A compiler traces with tensors that hold no data.
        if not is_inner and not any(map(_is_traced, tensors)):
            key = (_site(), kind, group.size())
            with self._lock:
                self._calls[key] += 1
                self._bytes[key] += sum(one.numel() * one.element_size() for one in tensors)
        self._thread.is_inside = True
        try:
            yield
        finally:
            self._thread.is_inside = is_inner


def _last_free_step(plan: Plan) -> int:
    if plan.purpose == "profile":
        from stepdiff.probe.profile import first_profiled_step

        return first_profiled_step(plan) - 1
    return 0 if plan.purpose == "timing" and not plan.exact else plan.steps


def _process_group(group: Any) -> Any:
    if isinstance(group, str):
        return dist.distributed_c10d._resolve_process_group(group)
    return group if isinstance(group, dist.ProcessGroup) else dist.ProcessGroup.unbox(group)


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _is_traced(tensor: torch.Tensor) -> bool:
    return tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor)


def _site() -> str:
    """Autograd's thread may have no frame of the program; the main one then waits in `backward`."""
    return (
        _innermost_site(sys._getframe(1))
        or _innermost_site(sys._current_frames().get(threading.main_thread().ident or 0))
        or NO_SITE
    )


def _innermost_site(frame: FrameType | None) -> str:
    while frame is not None:
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        is_inlined = code.co_name in ("<listcomp>", "<dictcomp>", "<setcomp>")  # from Python 3.12
        if not (package in _LIBRARIES or is_inlined or code.co_filename.startswith("<")):
            return f"{_short_path(code.co_filename)}:{code.co_name}"
        frame = frame.f_back
    return ""


@cache
def _short_path(filename: str) -> str:
    """From its entry of sys.path, as the profiler has it, so that it names no machine."""
    path, folders = Path(filename).absolute(), (Path(entry).absolute() for entry in sys.path)
    inside = (path.relative_to(folder) for folder in folders if path.is_relative_to(folder))
    return min(map(Path.as_posix, inside), key=len, default=path.name)
