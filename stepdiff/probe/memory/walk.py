"""Finds the path that keeps each tensor alive, through Python's references and autograd's graph.

It runs none of the program's code, unpacks no saved tensor, and keeps no reference. Not even a
class is hashed, compared or asked for an attribute: the placeholder for a missing import raises.
"""

import functools
import gc
import inspect
import re
import sys
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import (
    CodeType,
    FrameType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any, NamedTuple

import torch

MAX_OBJECTS = 500_000  # in each stage of a walk, the nearest first
MAX_PARTS = 12  # of a path
ANY, GRAPH = "*", "autograd"
TENSOR = torch._C.TensorBase  # a subclass may compute or allocate in its own versions of these
_LIBRARIES = {*sys.stdlib_module_names, "stepdiff", "torch", "numpy", "sympy", "mpmath", "triton"}
_LEAVES = set(map(id, (str, bytes, int, float, bool, type(None), CodeType)))
_SEQUENCES = (list, tuple, set, frozenset, deque)
_CALLABLES = (FunctionType, MethodType, functools.partial)
_NAME = re.compile(r"[A-Za-z_]\w{0,59}", re.ASCII)
_MOST_NAMES, _MOST_NUMBERED = 64, 3  # beyond these, a dict's keys are data and not names
_names_in, _bases, _class_name, _qualified_name = (
    vars(type)[name].__get__ for name in ("__dict__", "__mro__", "__name__", "__qualname__")
)


class _ByClass:
    """Caches a function of a class by the class's id."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self.known: dict[int, tuple[Any, Any]] = {}  # with the class, so that its id stays its own

    def __call__(self, kind: Any) -> Any:
        if id(kind) not in self.known:
            self.known[id(kind)] = kind, self._function(kind)
        return self.known[id(kind)][1]


class Place(NamedTuple):
    parts: tuple[str, ...]
    owner: str  # the program's class, function or module that is last on the path

    def then(self, name: str) -> "Place":
        if len(self.parts) >= MAX_PARTS or self.parts[-1:] == (name,):
            return self
        return Place((*self.parts, name), self.owner)

    @property
    def path(self) -> str:
        """Return the dotted path, in which a list or dict stands for what it holds."""
        return ".".join(self.parts).removesuffix(f".{ANY}")


Reached = tuple[Any, Place]


class Walk:
    """Walks the process's objects in stages, and names each by the first stage that reaches it.

    Long-lived objects come first, so that a path does not depend on which function is running:
    modules, optimizers, globals, what is saved for the backward pass, locals, and last a graph that
    only an attribute keeps.
    """

    def __init__(self, address_of: Callable[[torch.Tensor], int | None]) -> None:
        self.was_cut_short = False
        self._address_of = address_of
        self._claims: dict[int, tuple[tuple[int, int], Place]] = {}
        self._seen: dict[int, Any] = {}  # the objects too, or an id could be given to another
        self._stage = 0
        self._callables: list[Reached] = []
        self._graphs: list[Reached] = []

    def run(self) -> list[list[Any]]:
        """Return [path, owner, addresses] for each path that holds tensors."""
        modules = [m for m in list(sys.modules.values()) if issubclass(type(m), ModuleType)]
        self._seen = {id(names): names for names in map(_attributes, modules)}
        local = list(_locals())
        with torch._C.DisableTorchFunction():
            self._follow(_models_and_optimizers())
            self._follow(one for module in modules for one in self._guarded(_globals(module)))
            # A running function's own tensors are the tips of the graph that is in use.
            tips = (value for value, _ in local if issubclass(type(value), torch.Tensor))
            self._follow(self._saved((_grad_fn(tip), Place((GRAPH,), "")) for tip in tips))
            self._follow(one for one in local if one[1].owner)
            self._follow(local)
            for _ in range(MAX_PARTS):  # a closure can hold a graph, and a graph a closure
                callables, graphs = self._callables, self._graphs
                self._callables, self._graphs = [], []
                self._follow(one for held, at in callables for one in _captured(held, at))
                self._follow(self._saved(graphs))
        for cache in (_has_attributes, _owner, _saved_names):
            cache.known.clear()  # a class that was made in passing may hold tensors
        by_place: dict[tuple[str, str], list[int]] = {}
        for address, (_, place) in self._claims.items():
            by_place.setdefault((place.path, place.owner), []).append(address)
        return [[*key, addresses] for key, addresses in by_place.items()]

    def _follow(self, roots: Iterable[Reached]) -> None:
        self._stage += 1
        queue, seen, limit = deque(roots), self._seen, len(self._seen) + MAX_OBJECTS
        keys: deque[Reached] = deque()  # last, as what is a key mostly has a name elsewhere
        while queue or keys:
            value, place = (queue or keys).popleft()
            if id(value) in seen:
                continue
            if len(seen) + len(queue) > limit:
                self.was_cut_short, limit = True, -1
            seen[id(value)] = value
            kind = type(value)
            if issubclass(kind, torch.Tensor):
                queue.extend(self._guarded(self._tensor(value, place)))
            if issubclass(kind, _CALLABLES):
                self._callables.append((value, place))
            elif _saved_names(kind) is not None:
                del seen[id(value)]
                self._graphs.append((value, place))
            elif limit > 0 and not issubclass(kind, type | ModuleType):
                queue.extend(self._guarded(_children(value, place)))
                if issubclass(kind, dict):
                    keys.extend(
                        (k, place) for k in list(dict.keys(value)) if id(type(k)) not in _LEAVES
                    )

    def _guarded(self, reached: Iterator[Reached]) -> Iterator[Reached]:
        """Yield what one object holds. If it cannot be read, the walk goes on without the rest."""
        try:
            yield from reached
        except Exception:
            self.was_cut_short = True

    def _tensor(self, tensor: torch.Tensor, place: Place) -> Iterator[Reached]:
        try:
            address = self._address_of(tensor)
        except RuntimeError:  # it has no storage of its own, as a sparse one or a wrapper
            address = None
        if address is not None:
            # Of a buffer and the views into it, the buffer has the name.
            rank = (self._stage, -TENSOR.numel(tensor) * TENSOR.element_size(tensor))
            if address not in self._claims or rank < self._claims[address][0]:
                self._claims[address] = rank, place
        if (node := _grad_fn(tensor)) is not None:
            self._graphs.append((node, place.then("grad_fn")))
        elif not _is_stale_view(tensor) and (grad := TENSOR.grad.__get__(tensor)) is not None:
            yield grad, place.then("grad")
        if (base := TENSOR._base.__get__(tensor)) is not None:
            yield base, place

    def _saved(self, tips: Iterable[Reached]) -> Iterator[Reached]:
        """Yield what the graphs behind these nodes keep. A graph in use is split by operator."""
        nodes, limit = deque(tips), len(self._seen) + MAX_OBJECTS
        while nodes:
            node, root = nodes.popleft()
            if node is None or id(node) in self._seen:
                continue
            if len(self._seen) > limit:
                self.was_cut_short = True
                return
            self._seen[id(node)] = node
            kind, place = type(node), root
            if root.parts == (GRAPH,):
                place = Place(
                    (GRAPH, _class_name(kind)), _owner(getattr(kind, "_forward_cls", None))
                )
            for name in _saved_names(kind) or ():
                yield from ((held, place.then("saved")) for held in _packed(node, name))
            if kind is torch._C._functions.AccumulateGrad:
                yield node.variable, place.then("variable")
            yield from _named(_attributes(node), place)
            nodes.extend((following, root) for following, _ in node.next_functions)


def _models_and_optimizers() -> Iterator[Reached]:
    """Yield the optimizers, and the modules by their names without the wrappers' `module.`."""
    kinds = (torch.nn.Module, torch.optim.Optimizer)
    found = [one for one in gc.get_objects() if issubclass(type(one), kinds)]
    parts = {id(one): _attributes(one).get("_modules", {}) for one in found}
    inner = {id(part) for of_one in parts.values() for part in of_one.values()}
    # The collector's order changes from run to run, and the first to come gets the name.
    found.sort(key=lambda one: (issubclass(type(one), kinds[1]), _qualified_name(type(one))))
    queue = deque((one, Place((), "")) for one in found if id(one) not in inner)
    while queue:
        one, place = queue.popleft()
        if (of_one := parts.pop(id(one), None)) is None:
            continue
        place = place._replace(owner=_owner(type(one)) or place.owner)
        yield one, place.then("optimizer") if issubclass(type(one), kinds[1]) else place
        for name, part in of_one.items():
            is_wrapped = name == "module" and not place.parts
            queue.append(
                (part, place if is_wrapped else place.then(ANY if name.isdigit() else name))
            )


def _globals(module: ModuleType) -> Iterator[Reached]:
    names = _attributes(module)
    if file := _file_of(names):
        place = Place((file.removesuffix(".py").removesuffix("/__init__").replace("/", "."),), file)
        for value, at in _named(names, place):
            if not issubclass(type(value), type):
                yield value, at
            elif _owner(value).startswith(f"{file}:"):
                yield from _named(dict(_names_in(value)), at._replace(owner=_owner(value)))


def _locals() -> Iterator[Reached]:
    """Return the running functions' variables, the outermost first.

    The main thread is included, since on a GPU the backward pass has a thread of its own.
    """
    frames: list[FrameType] = []
    frame: FrameType | None
    for frame in (sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0)):
        while frame and frame not in frames:
            if not frame.f_globals.get("__name__", "").startswith("stepdiff."):
                frames.append(frame)
            frame = frame.f_back
    found = [one for frame in reversed(frames) for one in _locals_of(frame)]
    frames.clear()
    return iter(found)


def _locals_of(frame: FrameType) -> list[Reached]:
    code, names, file = frame.f_code, frame.f_locals, _file_of(frame.f_globals)
    place = Place((f"{code.co_qualname}()",), file and f"{file}:{code.co_name}")
    found = list(_named(dict(names), place))
    # Before Python 3.13 this is a copy that stays with the frame, and would keep tensors alive.
    # Three references are the frame's, ours and the call's: a fourth is the program's locals().
    if type(names) is dict and code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(names) == 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            names.pop(name, None)
    return found


def _children(value: Any, place: Place) -> Iterator[Reached]:
    kind, own = type(value), _attributes(value)
    if issubclass(kind, dict):
        yield from _items(value, place)
    elif issubclass(kind, _SEQUENCES):
        place = place.then(ANY)
    if names := own:
        place = place._replace(owner=_owner(kind) or place.owner)
        if issubclass(kind, torch.nn.Module):
            names = {**names.get("_parameters", {}), **names.get("_buffers", {}), **names}
        yield from _named(names, place)
    # Slots, and whatever else the collector can see. What has a name was reached just before.
    for held in gc.get_referents(value) if not issubclass(kind, dict) else ():
        if id(type(held)) not in _LEAVES and held is not own:
            yield held, place


def _items(mapping: dict[Any, Any], place: Place) -> Iterator[Reached]:
    items = list(dict.items(mapping))
    for key, value in items:
        if id(type(value)) not in _LEAVES:
            is_name = len(items) <= _MOST_NAMES and type(key) is str and _NAME.fullmatch(key)
            yield value, place.then(re.sub(r"\d+", ANY, key) if is_name else ANY)


def _named(names: dict[str, Any], place: Place) -> Iterator[Reached]:
    """Yield each attribute with its path. A series such as `weight0` to `weight127` shares one."""
    held = [
        (name, value)
        for name, value in list(names.items())
        if id(type(value)) not in _LEAVES and type(name) is str and not name.startswith("__")
    ]
    stems = Counter(name.rstrip("0123456789") for name, _ in held if name[-1:].isdigit())
    for name, value in held:
        stem = name.rstrip("0123456789")
        is_numbered = stems and stem != name and stems[stem] > (_MOST_NUMBERED if stem else 0)
        yield value, place.then(stem + ANY if is_numbered else name)


def _captured(function: Any, place: Place) -> Iterator[Reached]:
    if type(function) is not FunctionType:
        yield from ((held, place) for held in gc.get_referents(function))
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        yield from ((held, place.then(name)) for held in gc.get_referents(cell))
    for held in (function.__defaults__, function.__kwdefaults__, function.__dict__):
        if held:
            yield held, place


def _attributes(value: Any) -> dict[str, Any]:
    """Return an object's attributes without calling a `__getattr__`, which may allocate or fail."""
    return object.__getattribute__(value, "__dict__") if _has_attributes(type(value)) else {}


@_ByClass
def _has_attributes(kind: type) -> bool:
    getters = (own["__dict__"] for own in map(_names_in, _bases(kind)) if "__dict__" in own)
    return issubclass(type(next(getters, None)), GetSetDescriptorType | MemberDescriptorType)


def _file_of(names: dict[str, Any]) -> str:
    """Return the file of the module with these globals, as in a site. A library's is empty."""
    module, file = names.get("__name__"), names.get("__file__")
    if type(module) is not str or type(file) is not str or module.split(".")[0] in _LIBRARIES:
        return ""
    depth = module.count(".") + 1 + file.endswith("__init__.py")
    return "/".join(Path(file).parts[-depth:])


@_ByClass
def _owner(kind: type | None) -> str:
    module = None if kind is None else _names_in(kind).get("__module__")
    file = _file_of(_attributes(sys.modules.get(module))) if type(module) is str else ""
    return f"{file}:{_class_name(kind)}" if file else ""


@_ByClass
def _saved_names(kind: type) -> tuple[str, ...] | None:
    """Return the attributes in which an autograd node saves tensors, or None for other classes."""
    names = {name for base in _bases(kind) for name in _names_in(base)}
    if not {"next_functions", "_sequence_nr"} <= names:
        return None
    return tuple(sorted(name for name in names if name.startswith("_raw_saved_")))


def _packed(node: Any, name: str) -> list[Any]:
    """Return what a node saved, still packed. Unpacking could recompute or fetch a tensor."""
    try:
        saved = getattr(node, name)
    except RuntimeError:  # the backward pass has freed it
        return []
    return [getattr(one, "data", None) for one in (saved if type(saved) is tuple else [saved])]


def _is_stale_view(tensor: torch.Tensor) -> bool:
    """Return whether this is a view of a tensor that was changed in place.

    Asking for its `grad_fn` may make a new node, and so reorder the backward pass.
    """
    is_view = TENSOR._is_view(tensor) and not TENSOR.is_inference(tensor)
    return is_view and TENSOR._version.__get__(tensor) > 0


def _grad_fn(tensor: torch.Tensor) -> Any:
    owner = TENSOR._base.__get__(tensor) if _is_stale_view(tensor) else tensor
    return TENSOR.grad_fn.__get__(owner)
