"""Follows CUDA graphs, whose replays run no Python, and so none of the probe's hooks."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from stepdiff.probe.hooks.imports import after_import

# Megatron's classes that run `cuda_graph_warmup_steps` eager steps, and capture in the next one.
_CAPTURE_AFTER_WARM_UP = {
    "megatron.core.full_cuda_graph": "FullCudaGraphWrapper",
    "megatron.core.optimizer.optimizer_cuda_graph": "OptimizerCudaGraphWrapper",
    "megatron.core.transformer.cuda_graphs": "TECudaGraphHelper",
}
LONGEST_WARM_UP = 50  # in steps; a longer one is a way of never capturing, and is not waited for


class Replay(NamedTuple):
    """Holds the functions that the probe calls around each replay of one graph."""

    before: list[Callable[[], None]]
    after: list[Callable[[], None]]


class Graphs:
    def __init__(self) -> None:
        # Set during a capture, when nothing may synchronise, and the captured work has not run.
        self.capturing: Replay | None = None
        # The last step in which Megatron is set to capture, or 0. It is the same on every rank.
        self.capture_step = 0
        self._replays: WeakKeyDictionary[Any, Replay] = WeakKeyDictionary()
        self._watch_captures(torch.cuda.CUDAGraph)
        for module, name in _CAPTURE_AFTER_WARM_UP.items():
            after_import(module, functools.partial(self._watch_warm_up, name))

    def _watch_captures(self, kind: Any) -> None:
        begin, end, replay = kind.capture_begin, kind.capture_end, kind.replay

        def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> None:
            begin(graph, *args, **kwargs)
            self.capturing = self._replays[graph] = Replay([], [])

        def capture_end(graph: Any, *args: Any, **kwargs: Any) -> None:
            self.capturing = None
            end(graph, *args, **kwargs)

        def replay_with_hooks(graph: Any, *args: Any, **kwargs: Any) -> None:
            before, after = self._replays.get(graph, ((), ()))
            for hook in before:
                hook()
            replay(graph, *args, **kwargs)
            for hook in after:
                hook()

        kind.capture_begin, kind.capture_end = capture_begin, capture_end
        kind.replay = replay_with_hooks

    def _watch_warm_up(self, name: str, module: Any) -> None:
        if not (kind := getattr(module, name, None)):
            return  # an older Megatron
        construct = kind.__init__

        @functools.wraps(construct)
        def noting(made: Any, *args: Any, **kwargs: Any) -> None:
            construct(made, *args, **kwargs)
            warm_up = getattr(getattr(made, "config", made), "cuda_graph_warmup_steps", 0)
            if warm_up <= LONGEST_WARM_UP:
                self.capture_step = max(self.capture_step, warm_up + 1)

        kind.__init__ = noting


@functools.cache
def graphs() -> Graphs:
    """Return the process's one watcher, which the first call installs."""
    return Graphs()
