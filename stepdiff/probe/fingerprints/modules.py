"""Takes fingerprints of what goes into and comes out of each module, forward and backward."""

import dataclasses
import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import MemberDescriptorType, ModuleType
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook

from stepdiff.probe.fingerprints.gradients import edges_out_of, target, when_summed
from stepdiff.probe.fingerprints.names import (
    Names,
    argument_names,
    class_of,
    is_compiled,
    source_of,
)
from stepdiff.probe.fingerprints.perturb import perturbed
from stepdiff.probe.fingerprints.recording import Call, Recording

MOST_EXPERTS = 1024
MOST_NESTED = 6  # containers in an argument or a result


@dataclasses.dataclass
class _Running:
    call: Call | None  # None if it is not recorded
    module: Module
    is_recomputed: bool
    is_detailed: bool  # if not, only the model's input and output and the weights are recorded
    weights: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)
    choices: int = 0


class ModuleWatcher:
    def __init__(
        self, recording: Recording, names: Names, step: Callable[[], int], perturbs: bool
    ) -> None:
        self.recording, self.names, self.step, self.perturbs = recording, names, step, perturbs
        self._stack: list[_Running] = []
        self._counts: Counter[Hashable] = Counter()
        self._without_graph: dict[Call, list[tuple[Call, int | None]]] = defaultdict(list)
        self._in_backward = Call(0, 0, "", 0)  # the call that last received a gradient
        self._owned: set[int] = set()
        self._borrowed: dict[str, set[str]] = defaultdict(set)  # by module, its children's weights

    def install(self) -> None:
        plain = Module._call_impl

        def call(module: Module, *args: Any, **kwargs: Any) -> Any:
            is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
            if is_traced or not (self.recording.is_open or self.perturbs):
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
        outer = self._stack[-1] if self._stack else None
        if outer and is_compiled(outer.module) and self.names.of(outer.module) == name:
            return plain(module, *args, **kwargs)  # its wrapper's call is being recorded
        is_recomputed = torch._C._current_graph_task_id() != -1
        is_outermost = not (outer or is_recomputed)
        if outer and not (self.recording.takes_weights or self.perturbs):
            return plain(module, *args, **kwargs)
        inputs = dict(_arguments(module, args, kwargs))
        if is_recomputed:
            call = self._first_made_as(name, inputs) if self.recording.is_detailed else None
            is_detailed = True
        elif outer:
            call = outer.call and self._counted(outer.call._replace(module=name, number=0))
            is_detailed = outer.is_detailed
        else:
            call, is_detailed = self._next_microbatch(name, module)
        if call and not is_recomputed and (is_detailed or is_outermost):
            self._take_inputs(call, module, inputs, is_outermost)
        if self.perturbs and is_outermost and not any(t.requires_grad for t in inputs.values()):
            args, kwargs = perturbed((args, kwargs), "batch")
        targets = {target(t): slot for slot, t in reversed(inputs.items()) if t.requires_grad}
        first_node = torch.autograd._get_sequence_nr()
        self._stack.append(running := _Running(call, module, is_recomputed, is_detailed))
        try:
            result = plain(module, *args, **kwargs)
        finally:
            self._stack.pop()
        if self.perturbs:
            result = perturbed(result, name, but=inputs.values())
        if not call:
            return result
        if not is_detailed and self.recording.takes_weights and name in self._borrowed:
            named = module.named_parameters()
            self._add_weights(running, {k: w for k, w in named if k in self._borrowed[name]})
        if is_detailed or is_outermost:
            results = result if isinstance(result, tuple) else (result,)
            outputs = dict(_tensors(results, "", any_object=True))
            if is_detailed and torch.is_grad_enabled():
                self._hook_outputs(call, outputs, is_outermost)
                self._hook_results(call, running, outputs, targets, first_node)
            for slot, tensor in () if is_recomputed else outputs.items():
                if not self.recording.take(call, "output", slot, tensor, True) and is_outermost:
                    self.recording.unread.add(f"the model's output {slot}")
            if not is_detailed:
                self.recording.in_outline += len(inputs) + len(outputs)
        return result

    def _take_inputs(
        self, call: Call, module: Module, inputs: dict[str, torch.Tensor], is_outermost: bool
    ) -> None:
        self.recording.sources.setdefault(call.module, source_of(class_of(module)))
        if isinstance(module, torch.jit.ScriptModule) and list(module.children()):
            self.recording.left_out.add("modules inside a scripted one")
        if is_compiled(module):
            self.recording.left_out.add("modules inside a compiled one")
        for slot, tensor in inputs.items():
            self.recording.take(call, "batch" if is_outermost else "input", slot, tensor, True)
        if self.recording.is_detailed and not torch.is_grad_enabled():
            self._without_graph[call._replace(number=0)].append((call, self._first(inputs)))

    def _is_captured(self) -> bool:
        if is_captured := torch.cuda.is_current_stream_capturing():
            self.recording.left_out.add("modules inside a CUDA graph")
        return is_captured

    def _next_microbatch(self, name: str, module: Module) -> tuple[Call | None, bool]:
        """Return the place of a call by the script, and whether to record the modules inside it."""
        if not (module.training or torch.is_grad_enabled()):  # an evaluation
            return None, False
        self.recording.begin_step(self.step())
        self.recording.begin_microbatch()
        self._owned.clear()
        microbatch = self._counted(Call(self.recording.step, -1, name, 0)).number
        is_detailed = self.recording.has_room_for_details(microbatch)
        if not (is_detailed or self.recording.has_room_for_outline(microbatch)):
            return None, False
        return self._counted(Call(self.recording.step, microbatch, name, 0)), is_detailed

    def _counted(self, call: Call) -> Call:
        self._counts[call] += 1
        return call._replace(number=self._counts[call] - 1)

    def _first_made_as(self, name: str, inputs: dict[str, torch.Tensor]) -> Call | None:
        """Return the call that a recomputation repeats, whose gradients are now being made."""
        waiting = self._without_graph.get(self._in_backward._replace(module=name, number=0))
        if not (waiting and torch.is_grad_enabled()):
            return None
        if len(waiting) > 1 and (now := self._first(inputs)) is not None:
            equal = self.recording.sketches.are_equal
            waiting.sort(key=lambda one: one[1] is not None and equal(one[1], now))
        return waiting.pop()[0]

    def _first(self, inputs: dict[str, torch.Tensor]) -> int | None:
        return next(map(self.recording.index_of, inputs.values()), None)

    def _take_weights(self, module: Module, *_: object) -> None:
        if torch.compiler.is_compiling() or not (self._stack and self.recording.takes_weights):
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
                if (once_a_step, "weight", slot) not in self.recording.places:
                    self.recording.take(once_a_step, "weight", slot, weight)

    def _hook_outputs(self, call: Call, outputs: dict[str, Any], is_outermost: bool) -> None:
        def take(slot: str, gradient: torch.Tensor | None) -> None:
            self._in_backward = call
            if gradient is not None:
                role = "loss gradient" if is_outermost else "output gradient"
                self.recording.take(call, role, slot, gradient, True)

        for slot, tensor in outputs.items():
            if tensor.grad_fn:
                tensor.register_hook(functools.partial(take, slot))

    def _hook_results(
        self, call: Call, running: _Running, outputs: Any, targets: Any, first_node: int
    ) -> None:
        edges = edges_out_of(outputs.values(), targets, first_node)
        for where, slot in targets.items():
            take = functools.partial(self.recording.take, call, "input gradient", slot, once=True)
            when_summed(edges.get(where, []), take)
        # A module may use the weights of a child that it never calls.
        borrowed = {key for key in edges if isinstance(key, int)} - self._owned - {*targets}
        if borrowed and not is_compiled(running.module):
            named = {slot: w for slot, w in running.module.named_parameters() if id(w) in borrowed}
            self._borrowed[call.module].update(named)
            self._add_weights(running, named)
        for slot, weight in running.weights.items():
            take_own = functools.partial(self._take_weight_gradient, call, slot, weight)
            when_summed(edges.get(id(weight), []), take_own)

    def _take_weight_gradient(self, call: Call, slot: str, weight: Any, gradient: Any) -> None:
        # Where the kernel adds it to `main_grad` itself, autograd is handed a placeholder.
        if not getattr(weight, "grad_added_to_main_grad", False):
            self.recording.take(call, "weight gradient", slot, gradient)

    def _noting_choices(self, choose: Any, name: str) -> Any:
        """Wrap `choose` to record its choices, since a last bit can send a token elsewhere."""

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
        if not (running.call and running.is_detailed) or running.is_recomputed:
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
        self.recording.take(running.call, "scores", str(running.choices), scores, True)
        self.recording.take(running.call, "choice", str(running.choices), marks)


def _arguments(module: Module, args: Any, kwargs: Any) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors among the arguments by name, however they were passed.

    The first argument has many names, and so is always called "0".
    """
    names = argument_names(class_of(module))
    for position, value in enumerate(args):
        yield from _tensors(value, names[position] if 0 < position < len(names) else str(position))
    for name, value in kwargs.items():
        yield from _tensors(value, "0" if names[:1] == (name,) else name)


def _tensors(
    value: Any, slot: str, any_object: bool = False, around: tuple[int, ...] = ()
) -> Iterator[tuple[str, torch.Tensor]]:
    """Yield the tensors in a value, each with its path. `around` has the containers' ids."""
    if isinstance(value, torch.Tensor):
        yield slot, value
    elif len(around) < MOST_NESTED and id(value) not in around:
        for key, item in _contents(value, any_object):
            path = f"{slot}.{key}" if slot else str(key)
            yield from _tensors(item, path, any_object, (*around, id(value)))


def _contents(value: Any, any_object: bool) -> Iterable[tuple[Any, Any]]:
    """Return the items of a container or a dataclass, and with `any_object` of any instance.

    An argument may be a whole cache or process group, whereas all of a result is its module's work.
    """
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, tuple | list | deque):
        return enumerate(value)
    if value is None or isinstance(value, type | Module | ModuleType | int | float | str):
        return ()
    if not (any_object or dataclasses.is_dataclass(value)):
        return ()
    classes = (vars(kind).items() for kind in type(value).__mro__)
    slots = [name for own in classes for name, one in own if type(one) is MemberDescriptorType]
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return (found | dict(getattr(value, "__dict__", {}))).items()
