"""Calls hooks around the optimizer calls that train the model.

torch's own hooks also run for a set-up call and while a CUDA graph is captured, and they do not run
when that graph is replayed.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

from torch.autograd import Variable
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from stepdiff.probe.hooks.graphs import graphs

Hook = Callable[[Optimizer], None]

# By one optimizer. Without a limit, a script that sets its gradients by hand would have no steps.
MOST_SET_UP_CALLS = 2


class OptimizerCalls:
    def __init__(self) -> None:
        self.before: list[Hook] = []
        self.after: list[Hook] = []
        self.is_replayed = False  # of the call whose hooks are running
        self._has_begun = False  # training has: by a backward pass, or by a call that counted
        self._set_up_calls: Counter[int] = Counter()
        self._setting_up: list[Optimizer] = []
        self._graphs = graphs()
        Variable._execution_engine = _FirstBackward(Variable._execution_engine, self._begin)
        register_optimizer_step_pre_hook(self._before_call)
        register_optimizer_step_post_hook(self._after_call)

    def _begin(self) -> None:
        self._has_begun = True

    def _before_call(self, optimizer: Optimizer, args: tuple, kwargs: dict[str, Any]) -> None:
        has_closure = any(map(callable, (*args[1:], *kwargs.values())))  # which runs the backward
        if self._setting_up or (not has_closure and self._is_set_up(optimizer)):
            self._setting_up.append(optimizer)
        else:
            self._begin()
            self._run(self.before, optimizer)

    def _after_call(self, optimizer: Optimizer, *_: object) -> None:
        if self._setting_up:
            self._setting_up.pop()
        else:
            self._run(self.after, optimizer)

    def _is_set_up(self, optimizer: Optimizer) -> bool:
        """Return whether this call only allocates the optimizer's state, before training."""
        if self._has_begun or self._set_up_calls[id(optimizer)] == MOST_SET_UP_CALLS:
            return False
        self._set_up_calls[id(optimizer)] += 1
        held = [one for group in optimizer.param_groups for one in group["params"]]
        held = [one for one in held if getattr(one, "_local_tensor", one).numel()]
        # A rank whose shards are all empty sets no gradient, and must still count as the others do.
        return not held or any(one.grad is not None for one in held)

    def _run(self, hooks: list[Hook], optimizer: Optimizer, is_replayed: bool = False) -> None:
        if not (replay := self._graphs.capturing):
            self.is_replayed = is_replayed
            for hook in hooks:
                hook(optimizer)
            return
        # A replay cannot be split, so all that follows the first call's start comes after it.
        due = replay.after if replay.before else replay.before
        due.append(functools.partial(self._run, hooks, optimizer, is_replayed=True))


class _FirstBackward:
    """Stands for autograd's engine until it first runs. Megatron calls the engine directly."""

    def __init__(self, engine: Any, began: Callable[[], None]) -> None:
        self._engine, self._began = engine, began

    def __getattr__(self, name: str) -> Any:
        if name == "run_backward":
            Variable._execution_engine = self._engine
            self._began()
        return getattr(self._engine, name)


@functools.cache
def optimizer_calls() -> OptimizerCalls:
    """Return the process's one watcher, which the first call installs."""
    return OptimizerCalls()
