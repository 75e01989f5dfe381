"""Moves numbers by their last bit, as another order of sums or another kernel would."""

import zlib
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

MOVED = 0.25  # of the numbers: about the distance between two independent roundings
_PERIOD = 65537


def perturbed(values: Any, place: str, but: Collection[torch.Tensor] = ()) -> Any:
    """Return `values` with the last bits of its tensors moved, and later those of their gradients.

    The same numbers move whenever this place is reached, so that a recomputation gives what the
    forward pass gave.
    """

    def one(tensor: Any) -> torch.Tensor:
        is_new = not hasattr(tensor, "_is_perturbed") and not any(tensor is old for old in but)
        if not (is_new and _can_move(tensor)):
            return tensor
        moved = _Perturb.apply(tensor, zlib.crc32(place.encode()))
        vars(moved).update(vars(tensor), _is_perturbed=True)
        return moved

    return tree_map_only(torch.Tensor, one, values)


class _Perturb(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, seed: int) -> torch.Tensor:
        context.seed = seed
        context.set_materialize_grads(False)
        return _moved(tensor, seed)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return _moved(gradient, context.seed // 2) if _can_move(gradient) else gradient, None


def _can_move(tensor: Any) -> bool:
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided:
        return False
    is_wide = tensor.is_floating_point() and tensor.element_size() > 1
    return is_wide and tensor.untyped_storage().nbytes() > 0


def _moved(tensor: torch.Tensor, seed: int) -> torch.Tensor:
    size, start = tensor.numel(), seed % _PERIOD
    ways = _ways(tensor.dtype, tensor.device)
    if start + size > _PERIOD:
        ways = ways.repeat((start + size) // _PERIOD + 1)
    step = 0.75 * torch.finfo(tensor.dtype).eps  # 0.75 to 1.5 last bits, which rounds to one
    moved = torch.addcmul(tensor, tensor, ways[start : start + size].view(tensor.shape), value=step)
    # Whole numbers stay: masks, counts and infinities are never rounded.
    return torch.where(tensor == tensor.round(), tensor, moved).to(tensor.dtype)


@lru_cache
def _ways(dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    own = torch.Generator().manual_seed(0)
    drawn = torch.rand(_PERIOD, generator=own, dtype=torch.float32, device="cpu") * 2 - 1
    return (drawn.sign() * (drawn.abs() < MOVED)).to(device, dtype)
