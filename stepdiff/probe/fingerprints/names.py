"""Names modules and parameters alike under any wrapper, sharding or copy of the weights."""

import inspect
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary, ref

import torch
from torch.nn import Module
from torch.nn.modules.module import register_module_module_registration_hook

# What DDP, FSDP, mixed precision, torch.compile and checkpointing call the module that they wrap.
WRAPPED = frozenset({"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"})

Owner = tuple[str, str]  # a module's name, and its parameter's


class Names:
    """Names modules as `named_modules` does, without wrappers.

    The names in every model but the first begin with that model's class.
    """

    def __init__(self) -> None:
        self._names: WeakKeyDictionary[Module, str | None] = WeakKeyDictionary()
        self._parents: WeakKeyDictionary[Module, ref[Module]] = WeakKeyDictionary()
        self._models: Counter[str] = Counter()
        # A script may call a model's parts, and never the model.
        register_module_module_registration_hook(self._registered)

    def of(self, module: Module) -> str | None:
        """Return the module's name, or None for a wrapper."""
        if module not in self._names:
            self._name_all(self._top(module))
            if module not in self._names:  # its parent has dropped it since
                self._name_all(module)
        return self._names[module]

    def owners(self) -> Callable[[torch.Tensor], Owner | None]:
        """Return a function that finds the parameter behind an optimizer's tensor.

        That tensor may be the parameter, its copy in fp32, or a view of part of it.
        """
        same: dict[int, Owner] = {}
        spans = []
        for owner, parameter in self._parameters():
            for tensor in (parameter, getattr(parameter, "main_param", parameter)):
                same.setdefault(id(tensor), owner)
            if type(parameter) is torch.nn.Parameter and parameter.numel():
                spans.append((parameter.data_ptr(), parameter.nbytes, owner))
        spans.sort(key=lambda span: span[0])

        def owner_of(tensor: torch.Tensor) -> Owner | None:
            if id(tensor) in same or hasattr(tensor, "_local_tensor"):
                return same.get(id(tensor))
            at = bisect_right(spans, tensor.data_ptr(), key=lambda span: span[0])
            start, size, owner = spans[at - 1] if at else (0, 0, None)
            return owner if tensor.data_ptr() < start + size else None

        return owner_of

    def buffers(self) -> Iterator[tuple[Owner, Any]]:
        """Yield the buffers of every model that has been called."""
        for module, name in list(self._names.items()):
            for slot, buffer in module._buffers.items():
                if buffer is not None:
                    yield (name or "", slot), buffer

    def _parameters(self) -> Iterator[tuple[Owner, Any]]:
        for module, name in list(self._names.items()):
            for slot, parameter in module._parameters.items():
                if parameter is not None:
                    yield (name or "", slot), parameter

    def _registered(self, parent: Module, _name: str, child: Module | None) -> None:
        if child is not None:
            self._parents.setdefault(child, ref(parent))

    def _top(self, module: Module) -> Module:
        seen = {module}
        while module in self._parents and (parent := self._parents[module]()) is not None:
            if parent in seen:
                break
            seen.add(module := parent)
        return module

    def _name_all(self, top: Module) -> None:
        modules = list(top.named_modules())
        core = next(module for _, module in modules if not _is_wrapper(module))
        prefix = self._names[core] if core in self._names else self._prefix(core)
        for path, module in modules:
            parts = [part for part in (prefix, *path.split(".")) if part and part not in WRAPPED]
            # No call inside a compiled module is seen, so its wrapper stands for it.
            is_hidden = _is_wrapper(module) and not is_compiled(module)
            self._names.setdefault(module, None if is_hidden else ".".join(parts))

    def _prefix(self, model: Module) -> str:
        # torch's fully_shard renames the class.
        kind = class_of(model).__name__.removeprefix("FSDP")
        if next(model.parameters(), None) is None:  # such as a loss, perhaps made in every step
            return kind
        self._models[kind] += 1
        if self._models.total() == 1:
            return ""
        return kind if self._models[kind] == 1 else f"{kind}#{self._models[kind]}"


def _is_wrapper(module: Module) -> bool:
    children = [name for name, _ in module._modules.items()]  # a scripted module's has no len()
    return len(children) == 1 and children[0] in WRAPPED


def is_compiled(module: Module) -> bool:
    """Return whether this is the wrapper that `torch.compile` puts around a module."""
    return isinstance(module._modules, dict) and "_orig_mod" in module._modules


def class_of(module: Module) -> Any:
    """Return the module's class. For a scripted or compiled one, that is its original's."""
    if is_compiled(module):
        return class_of(module._orig_mod)
    if isinstance(module, torch.jit.ScriptModule):
        compiled = vars(module).get("_concrete_type")
        return getattr(compiled, "py_class", None) or module.__class__
    return module.__class__


def _code_of_forward(kind: type[Module]) -> CodeType | None:
    # Statically, as reading `forward` from a scripted module's class raises.
    forward = inspect.getattr_static(kind, "forward")
    return getattr(inspect.unwrap(forward), "__code__", None)


@cache
def source_of(kind: type[Module]) -> tuple[str, str, int]:
    """Return the class's name, and the site and line of its `forward`, with a relative path."""
    code = _code_of_forward(kind) or Module.forward.__code__
    file = Path(code.co_filename).absolute()
    roots = [root for entry in sys.path if file.is_relative_to(root := Path(entry).absolute())]
    path = file.relative_to(max(roots, key=lambda root: len(root.parts), default=file.parent))
    return kind.__name__, f"{path.as_posix()}:{code.co_name}", code.co_firstlineno


@cache
def argument_names(kind: type[Module]) -> tuple[str, ...]:
    """Return the names of the arguments of `forward` that may be given by position."""
    code = _code_of_forward(kind)
    return code.co_varnames[1 : code.co_argcount] if code else ()
