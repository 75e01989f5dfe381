"""Takes fingerprints of what goes into and comes out of each module, forward and backward."""

import functools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook

from stepdiff.probe.fingerprints.gradients import edges_out_of, target, when_summed
from stepdiff.probe.fingerprints.names import Names, argument_names, class_of, source_of
from stepdiff.probe.fingerprints.notes import Call, Notes
from stepdiff.probe.fingerprints.perturb import perturbed

MOST_EXPERTS = 1024


@dataclass
class _Running:
    call: Call | None  # None if it is not recorded
    module: Module
    is_recomputed: bool
    weights: dict[str, torch.Tensor] = field(default_factory=dict)
    choices: int = 0


class ModuleWatcher:
    def __init__(self, notes: Notes, names: Names, step: Callable[[], int], perturbs: bool) -> None:
        self.notes, self.names, self.step, self.perturbs = notes, names, step, perturbs
        self._stack: list[_Running] = []
        self._counts: Counter[Hashable] = Counter()
        self._without_graph: dict[Call, list[tuple[Call, int | None]]] = defaultdict(list)
        self._in_backward = Call(0, 0, "", 0)  # the call that last received a gradient
        self._owned: set[int] = set()

    def install(self) -> None:
        plain = Module._call_impl

        def call(module: Module, *args: Any, **kwargs: Any) -> Any:
            is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
            if is_traced or not (self.notes.is_open or self.perturbs):
                return plain(module, *args, **kwargs)
            return self._call(plain, module, args, kwargs)

        Module._call_impl = call
        # A global hook runs before the module's own, so a sharded module's weights are still whole.
        register_module_forward_hook(self._take_weights)
        for owner in (torch, torch.Tensor):
            for name in ("topk", "argmax", "max"):
                setattr(owner, name, noting := self._noting_choices(getattr(owner, name), name))
                # Transformer Engine scripts a function that calls torch.max, as it is imported.
                torch.jit._builtins._register_builtin(noting, f"aten::{name}")

    def _call(self, plain: Any, module: Module, args: Any, kwargs: Any) -> Any:
        name = self.names.of(module)
        if name is None or (torch.cuda.is_initialized() and self._is_captured()):
            return plain(module, *args, **kwargs)
        is_recomputed = torch._C._current_graph_task_id() != -1
        is_outermost = not (self._stack or is_recomputed)
        inputs = dict(_arguments(module, args, kwargs))
        if is_recomputed:
            call = self._first_made_as(name, inputs)
        elif call := self._next_call(name, module):
            self.notes.sources.setdefault(name, source_of(class_of(module)))
            if isinstance(module, torch.jit.ScriptModule) and list(module.children()):
                self.notes.left_out.add("modules inside a scripted one")
            for slot, tensor in inputs.items():
                self.notes.take(call, "batch" if is_outermost else "input", slot, tensor, True)
            if not torch.is_grad_enabled():
                self._without_graph[call._replace(number=0)].append((call, self._first(inputs)))
        if self.perturbs and is_outermost and not any(t.requires_grad for t in inputs.values()):
            args, kwargs = perturbed((args, kwargs), "batch")
        targets = {target(t): slot for slot, t in reversed(inputs.items()) if t.requires_grad}
        first_node = torch.autograd._get_sequence_nr()
        self._stack.append(running := _Running(call, module, is_recomputed))
        try:
            result = plain(module, *args, **kwargs)
        finally:
            self._stack.pop()
        if self.perturbs:
            result = perturbed(result, name, but=inputs.values())
        if call:
            outputs = dict(_tensors(result if isinstance(result, tuple) else (result,), ""))
            if torch.is_grad_enabled():
                self._hook_outputs(call, outputs, is_outermost)
                self._hook_results(call, running, outputs, targets, first_node)
            for slot, tensor in () if is_recomputed else outputs.items():
                self.notes.take(call, "output", slot, tensor, True)
        return result

    def _is_captured(self) -> bool:
        if is_captured := torch.cuda.is_current_stream_capturing():
            self.notes.left_out.add("modules inside a CUDA graph")
        return is_captured

    def _next_call(self, name: str, module: Module) -> Call | None:
        if self._stack:
            outer = self._stack[-1].call
            return outer and self._counted(Call(outer.step, outer.microbatch, name, 0))
        if not (module.training or torch.is_grad_enabled()):  # an evaluation
            return None
        self.notes.begin_step(self.step())
        self._owned.clear()
        microbatch = self._counted(Call(self.notes.step, -1, name, 0)).number
        if not self.notes.has_room(microbatch):
            return None
        return self._counted(Call(self.notes.step, microbatch, name, 0))

    def _counted(self, call: Call) -> Call:
        self._counts[call] += 1
        return call._replace(number=self._counts[call] - 1)

    def _first_made_as(self, name: str, inputs: dict[str, torch.Tensor]) -> Call | None:
        """A recomputation's gradients belong to the call that kept no graph."""
        waiting = self._without_graph.get(self._in_backward._replace(module=name, number=0))
        if not (waiting and torch.is_grad_enabled()):
            return None
        if len(waiting) > 1 and (now := self._first(inputs)) is not None:
            equal = self.notes.sketches.are_equal
            waiting.sort(key=lambda one: one[1] is not None and equal(one[1], now))
        return waiting.pop()[0]

    def _first(self, inputs: dict[str, torch.Tensor]) -> int | None:
        return next(map(self.notes.index_of, inputs.values()), None)

    def _take_weights(self, module: Module, *_: object) -> None:
        if torch.compiler.is_compiling() or not self._stack:
            return
        if (running := self._stack[-1]).module is module and running.call:
            self._add_weights(running, module._parameters)

    def _add_weights(self, running: _Running, weights: dict[str, Any]) -> None:
        assert running.call
        once_a_step = running.call._replace(microbatch=0, number=0)
        for slot, weight in weights.items():
            if weight is not None:
                running.weights[slot] = weight
                self._owned.add(id(weight))
                if (once_a_step, "weight", slot) not in self.notes.places:
                    self.notes.take(once_a_step, "weight", slot, weight)

    def _hook_outputs(self, call: Call, outputs: dict[str, Any], is_outermost: bool) -> None:
        def take(slot: str, gradient: torch.Tensor | None) -> None:
            self._in_backward = call
            if gradient is not None:
                role = "loss gradient" if is_outermost else "output gradient"
                self.notes.take(call, role, slot, gradient, True)

        for slot, tensor in outputs.items():
            if tensor.grad_fn:
                tensor.register_hook(functools.partial(take, slot))

    def _hook_results(
        self, call: Call, running: _Running, outputs: Any, targets: Any, first_node: int
    ) -> None:
        edges = edges_out_of(outputs.values(), targets, first_node)
        for where, slot in targets.items():
            take = functools.partial(self.notes.take, call, "input gradient", slot, once=True)
            when_summed(edges.get(where, []), take)
        # A module may use the weights of a child that it never calls.
        if borrowed := {key for key in edges if isinstance(key, int)} - self._owned - {*targets}:
            named = running.module.named_parameters()
            self._add_weights(running, {slot: w for slot, w in named if id(w) in borrowed})
        for slot, weight in running.weights.items():
            take = functools.partial(self._take_weight_gradient, call, slot, weight)
            when_summed(edges.get(id(weight), []), take)

    def _take_weight_gradient(self, call: Call, slot: str, weight: Any, gradient: Any) -> None:
        # Where the kernel adds it to `main_grad` itself, autograd is handed a placeholder.
        if not getattr(weight, "grad_added_to_main_grad", False):
            self.notes.take(call, "weight gradient", slot, gradient)

    def _noting_choices(self, choose: Any, name: str) -> Any:
        """A router's choice turns a last bit into another expert, so the reader must see it."""

        @functools.wraps(choose)
        def noting(*args: Any, **kwargs: Any) -> Any:
            result = choose(*args, **kwargs)
            if not torch.compiler.is_compiling() and self._stack:
                scores = args[0] if args else kwargs["input"]
                if name == "argmax" or isinstance(result, tuple):
                    self._take_choice(scores, result if name == "argmax" else result[1])
            return result

        return noting

    def _take_choice(self, scores: Any, chosen: Any) -> None:
        running = self._stack[-1]
        if not running.call or running.is_recomputed:
            return
        if type(scores) is not torch.Tensor or not scores.is_floating_point() or scores.ndim < 2:
            return
        chosen = chosen if chosen.ndim == scores.ndim else chosen.unsqueeze(-1)
        if chosen.shape[:-1] != scores.shape[:-1] or not 1 < scores.shape[-1] <= MOST_EXPERTS:
            return
        # Clamped, as a square tensor does not show along which side the choice was made.
        chosen = chosen.clamp(max=scores.shape[-1] - 1)
        marks = torch.zeros_like(scores, dtype=torch.uint8).scatter_(-1, chosen, 1)
        running.choices += 1
        self.notes.take(running.call, "scores", str(running.choices), scores, True)
        self.notes.take(running.call, "choice", str(running.choices), marks)


def _arguments(module: Module, args: Any, kwargs: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """By name, however they were passed. The first has many names, and so goes by none."""
    names = argument_names(class_of(module))
    for position, value in enumerate(args):
        yield from _tensors(value, names[position] if 0 < position < len(names) else str(position))
    for name, value in kwargs.items():
        yield from _tensors(value, "0" if names[:1] == (name,) else name)


def _tensors(value: Any, slot: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield slot, value
    elif isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors(item, f"{slot}.{key}" if slot else str(key))
