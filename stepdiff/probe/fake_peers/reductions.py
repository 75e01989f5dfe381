"""Tells whether the reduction that an operator was given is a sum."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
import torch.distributed as dist

from stepdiff.probe.hooks.operators import BELOW, KEY, schemas_in

_SUM = int(dist.ReduceOp.SUM)
_libraries: list[Any] = []  # an operator's override lasts as long as its library


@cache
def sum_reader() -> Callable[[Any], bool]:
    """Return a function of the boxed ReduceOp. Each torch opens that box in its own way."""
    if hasattr(dist.ReduceOp, "unbox"):
        return lambda boxed: int(dist.ReduceOp.unbox(boxed).op) == _SUM
    if hasattr(torch.classes.c10d.ReduceOp(), "op"):
        return lambda boxed: boxed.op() == _SUM
    return _read_from_callers()


def _read_from_callers() -> Callable[[Any], bool]:
    """Note each reduction as it is passed in, since a torch such as 2.8 cannot unbox it later."""
    latest = threading.local()

    def note_options(method: Callable[..., Any]) -> Callable[..., Any]:
        def noting(*args: Any, **kwargs: Any) -> Any:
            given = kwargs.get("opts", kwargs.get("op", args[-1]))
            reduction = getattr(given, "reduceOp", given)
            latest.is_sum = (
                not isinstance(reduction, dist.ReduceOp) or reduction == dist.ReduceOp.SUM
            )
            return method(*args, **kwargs)

        return noting

    def note_name(operator: Any, position: int) -> Callable[..., Any]:
        def noting(keys: Any, *args: Any, **kwargs: Any) -> Any:
            latest.is_sum = args[position] == "sum"
            return operator.redispatch(keys & BELOW, *args, **kwargs)

        return noting

    for name in list(vars(dist.ProcessGroup)):
        if "reduce" in name and not name.startswith("__"):
            setattr(dist.ProcessGroup, name, note_options(getattr(dist.ProcessGroup, name)))
    _libraries.append(library := torch.library.Library("_c10d_functional", "IMPL"))
    for name, schema in schemas_in("_c10d_functional", "reduce_op").items():
        operator = getattr(torch.ops._c10d_functional, name).default
        position = [argument.name for argument in schema.arguments].index("reduce_op")
        library.impl(name, note_name(operator, position), KEY.name, with_keyset=True)
    return lambda boxed: getattr(latest, "is_sum", True)
