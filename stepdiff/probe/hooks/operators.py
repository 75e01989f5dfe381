"""Finds and wraps the dispatcher's c10d operators, through which every collective passes.

ProcessGroup's methods are renamed from one torch to the next, and C++ callers bypass them. The
operators stay, and their schemas say which argument is which.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

Kernel = Callable[..., Any]  # takes the dispatch keys, then the operator's arguments

KEY = torch._C.DispatchKey.BackendSelect  # every call passes it, after autograd and subclasses
BELOW = torch._C._dispatch_keyset_full_after(KEY)


class Operator:
    """One collective. Its tensors come ahead of its group: the outputs, then the inputs."""

    def __init__(self, schema: Any) -> None:
        self.name: str = schema.name.removeprefix("c10d::")
        self._arguments = [argument.name for argument in schema.arguments]
        self._returns = len(schema.returns)
        self._overload = getattr(torch.ops.c10d, self.name).default
        self._library: Any = None
        self.kernel: Kernel = self._on_backend
        self.group_at = self._arguments.index("process_group")
        self.reduction_at = self.position("reduce_op")
        self.async_at = self.position("async_op")

    def position(self, argument: str) -> int | None:
        return self._arguments.index(argument) if argument in self._arguments else None

    def group(self, args: tuple) -> Any:
        return dist.ProcessGroup.unbox(args[self.group_at])

    def result(self, args: tuple, work: Any) -> Any:
        """Return what the schema asks for: nothing, the work, or the outputs and the work."""
        if self._returns == 2:
            return args[0], work.boxed()
        return work.boxed() if self._returns else None

    def replace(self, kernel: Kernel) -> None:
        """Make `kernel` take the operator's calls. To undo that, pass the earlier `self.kernel`."""
        if self._library is not None:
            self._library._destroy()
        self.kernel, self._library = kernel, None
        if kernel != self._on_backend:
            self._library = torch.library.Library("c10d", "IMPL")
            self._library.impl(self.name, kernel, KEY.name, with_keyset=True)

    def _on_backend(self, keys: Any, *args: Any, **kwargs: Any) -> Any:
        return self._overload.redispatch(keys & BELOW, *args, **kwargs)


@cache
def operators() -> dict[str, Operator]:
    """Return every operator of this torch that takes a process group, by name."""
    return {name: Operator(schema) for name, schema in schemas_in("c10d", "process_group").items()}


def schemas_in(namespace: str, argument: str) -> dict[str, Any]:
    """Return the schemas of the namespace's operators that take this argument, by name."""
    prefix = f"{namespace}::"
    names = sorted(
        name for name in torch._C._dispatch_get_all_op_names() if name.startswith(prefix)
    )
    return {
        schema.name.removeprefix(prefix): schema
        for schema in (torch._C._get_schema(*name.partition(".")[::2]) for name in names)
        if any(one.name == argument for one in schema.arguments)
    }


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)
