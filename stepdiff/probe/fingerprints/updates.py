"""Takes fingerprints of the reduced gradients, the optimizers' weights and the model's buffers."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch.optim import Optimizer

from stepdiff.probe.fingerprints.names import Names, Owner
from stepdiff.probe.fingerprints.recording import Call, Recording
from stepdiff.probe.hooks.graphs import graphs
from stepdiff.probe.hooks.optimizer_calls import optimizer_calls
from stepdiff.probe.hooks.wrapping import wrap


class UpdateWatcher:
    def __init__(self, recording: Recording, names: Names) -> None:
        self.recording, self.names = recording, names
        self._owners: dict[int, Owner] = {}
        # The latest step that ended, and its state. A script may drop its model before it exits.
        self._step = 0
        self._optimizers: dict[Optimizer, None] = {}
        self._buffers: dict[Owner, Any] = {}

    def install(self) -> None:
        optimizer_calls().before.append(self._before_step)
        optimizer_calls().after.append(self._after_step)
        # Clipping would hide a wrong scale, and spread one parameter's fault over all.
        for module in ("torch.nn.utils", "torch.nn.utils.clip_grad"):
            wrap(module, "clip_grad_norm_", self._clipping)
        wrap("megatron.core.optimizer.clip_grads", "clip_grad_by_total_norm_fp32", self._clipping)

    def take_last_state(self) -> None:
        """Record the weights and buffers at the end, which may come before the plan's last step."""
        if (
            self._step == self.recording.last_step
        ):  # a script may change its weights after the update
            for optimizer in self._optimizers:
                self._take("held", self._step, _tensors_of(optimizer), again=True)
        self._take_state(self._optimizers)
        self.recording.final_step = self._step

    def _clipping(self, clip: Any, /, parameters: Any, *args: Any, **kwargs: Any) -> Any:
        parameters = [parameters] if torch.is_tensor(parameters) else list(parameters)
        if self.recording.takes_weights:
            self._take("reduced", self.recording.step, parameters)
        return clip(parameters, *args, **kwargs)

    def _before_step(self, optimizer: Optimizer) -> None:
        if self.recording.is_open and optimizer not in self._optimizers:
            self._take("held", 0, _tensors_of(optimizer))
        if not self.recording.takes_weights:
            return
        if optimizer_calls().is_replayed:  # the graph may itself compute, copy and clip them
            self.recording.left_out.add("reduced gradients inside a CUDA graph")
        else:
            self._take("reduced", self.recording.step, _tensors_of(optimizer))

    def _after_step(self, optimizer: Optimizer) -> None:
        if not self.recording.is_open:
            return
        self._step, self._buffers = self.recording.step, dict(self.names.buffers())
        self._optimizers[optimizer] = None
        if self.recording.takes_weights:
            self._take_state([optimizer])

    def _take_state(self, optimizers: Iterable[Optimizer]) -> None:
        for optimizer in optimizers:
            self._take("held", self._step, _tensors_of(optimizer))
        for (module, slot), buffer in self._buffers.items():
            place = Call(self._step, 0, module, 0), "buffer", slot
            if place not in self.recording.places and not self.recording.take(*place, buffer):
                self.recording.unread.add(f"the buffer `{module}.{slot}`".replace("`.", "`"))

    def _take(self, role: str, step: int, tensors: Iterable[Any], again: bool = False) -> None:
        if graphs().capturing:
            return
        owner_of = functools.cache(self.names.owners)
        for tensor in tensors:
            if not getattr(tensor, "_local_tensor", tensor).numel():
                continue
            if id(tensor) not in self._owners:
                self._owners[id(tensor)] = owner_of()(tensor) or ("", f"#{len(self._owners)}")
            module, slot = self._owners[id(tensor)]
            call = Call(step, 0, module, 0)
            value = tensor if role == "held" else _gradient_of(tensor)
            if value is not None and (again or (call, role, slot) not in self.recording.places):
                self.recording.take(call, role, slot, value)


def _tensors_of(optimizer: Optimizer) -> list[Any]:
    return [tensor for group in optimizer.param_groups for tensor in group["params"]]


def _gradient_of(tensor: Any) -> Any:
    """Return the gradient, which Transformer Engine's optimizer may keep under another name."""
    decoupled = getattr(tensor, "decoupled_grad", None)
    return tensor.grad if decoupled is None else decoupled
