"""Records what a log is too coarse for: exact grad norms, and a hash of the parameters."""

import functools
import hashlib
from collections.abc import Callable, Iterable
from typing import Any

import torch

from stepdiff.probe.hooks.graphs import graphs
from stepdiff.probe.hooks.imports import after_import


class GradNorms:
    """Notes what the outermost of Megatron's optimizers returns from each step."""

    def __init__(self) -> None:
        self.values: list[float] = []
        self._inside = False
        after_import("megatron.core.optimizer", self._watch)

    def _watch(self, package: Any) -> None:
        classes = [package.optimizer.MegatronOptimizer]
        for optimizer in classes:
            classes += [sub for sub in optimizer.__subclasses__() if sub not in classes]
            if "step" in vars(optimizer):
                optimizer.step = self._noting(optimizer.step)

    def _noting(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(step)
        def noted_step(*args: Any, **options: Any) -> Any:
            was_inside, self._inside = self._inside, True
            try:
                result = step(*args, **options)
            finally:
                self._inside = was_inside
            if not was_inside and isinstance(result, tuple) and result[1] is not None:
                self._note(result[1])
            return result

        return noted_step

    def _note(self, norm: Any) -> None:
        if replay := graphs().capturing:  # reading it would synchronise, and it has no value yet
            replay.after.append(lambda: self._note(norm))
        else:
            self.values.append(float(norm))


def parameters_sha256(optimizers: Iterable[torch.optim.Optimizer]) -> str:
    """Return a hash of this rank's nonempty shards and their master copies, in any order."""
    tensors = [
        tensor.to_local() if hasattr(tensor, "to_local") else tensor
        for optimizer in optimizers
        for group in optimizer.param_groups
        for parameter in group["params"]
        for tensor in (parameter, optimizer.state.get(parameter, {}).get("master_param"))
        if tensor is not None
    ]
    hashes = sorted(
        hashlib.sha256(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy()).digest()
        for tensor in tensors
        if tensor.numel()
    )
    return hashlib.sha256(b"".join(hashes)).hexdigest() if hashes else ""
