"""Sees the gradients that one call of a module produces, without adding to autograd's graph.

A hook on an input would give the sum over all that use it, the residual path included. A module's
backward hook adds nodes, which changes the order of sums. So the nodes at the call's edge are
found, and hooked.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from typing import Any

import torch

Edges = list[tuple[Any, int]]  # nodes, each with the position of one of its results


def target(tensor: torch.Tensor) -> Hashable:
    """Return where the tensor's gradient goes. Ask before a call that may change it in place."""
    return (tensor.grad_fn, tensor.output_nr) if tensor.grad_fn else id(tensor)


def edges_out_of(
    outputs: Iterable[torch.Tensor], inputs: Collection[Hashable], first_node: int
) -> dict[Hashable, Edges]:
    """Return the edges that lead from a call's nodes to its inputs and to leaves, by target.

    Autograd numbers nodes as it makes them, so the call's own are those from `first_node` on.
    """
    found: dict[Hashable, Edges] = defaultdict(list)
    seen = {node for out in outputs if (node := out.grad_fn) and node._sequence_nr() >= first_node}
    todo = list(seen)
    while todo:
        node = todo.pop()
        for position, edge in enumerate(node.next_functions):
            if (child := edge[0]) is None or child in seen:
                continue
            if edge in inputs:
                found[edge].append((node, position))
            elif type(child) is torch._C._functions.AccumulateGrad:
                found[id(child.variable)].append((node, position))
            elif child._sequence_nr() >= first_node:
                seen.add(child)
                todo.append(child)
    return found


def when_summed(edges: Edges, take: Callable[[torch.Tensor], object]) -> None:
    """Call `take` with the sum of the gradients that flow along these edges."""
    left, total = len(edges), None

    def add(gradient: torch.Tensor | None) -> None:
        nonlocal left, total
        left -= 1
        if gradient is not None and total is not None:
            total = total + gradient.detach()
        elif gradient is not None:  # copied, as a later node may change it in place
            total = gradient.detach().clone() if left > 0 else gradient
        if left == 0 and total is not None:
            take(total)
        if left <= 0:
            total = None

    for node, position in edges:
        node.register_hook(lambda results, _, at=position: add(results[at]))
