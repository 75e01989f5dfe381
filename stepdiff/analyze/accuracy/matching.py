"""Finds which module and tensor of B is which of A, and gives B's the names of A's.

A name alone misleads: an attribute may be renamed, and a layer that is inserted into a Sequential
shifts the names of those after it. So equal weights and equal outputs count before equal names.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from stepdiff.analyze.accuracy.module_names import ancestors, is_within, parent_of
from stepdiff.records.recordings.fingerprints import Fingerprints, Place, Ranks, Role

Name = TypeVar("Name")
Item = TypeVar("Item")
_ALONE = " (candidate)"  # marks a name of B's that A uses for something else
_Slot = tuple[str, str]  # a module's name, and that of its weight, buffer or output


class Matched(NamedTuple):
    b: Ranks  # under A's names
    renamed: dict[str, str]  # B's name by A's, without the modules that only moved with a parent
    only_in: tuple[list[str], list[str]]  # modules of one side alone, without those inside them


class _Module(NamedTuple):
    name: str
    kind: str
    weights: tuple[int, ...]  # the hashes of its own, as they start
    output: tuple[int, ...]  # the hashes of its first call's
    follows: tuple[int, ...]  # the weights of the last module before it whose weights are unique
    lasts: bool  # whether it is called after step 1, as a model that only warms up is not
    is_model: bool  # whether the script itself calls it


class _Tensor(NamedTuple):
    name: _Slot
    sizes: tuple[int, ...]  # by rank
    first: tuple[int, ...]  # hashes by rank, as it was first recorded
    second: tuple[int, ...]


# Each pass pairs what the earlier ones have left. A key of None pairs nothing.
_MODULE_PASSES: tuple[Callable[[_Module], Hashable], ...] = (
    # Models come first, so that a model's output is not set against that of a part of the other.
    lambda m: (m.output, m.lasts) if m.is_model and m.output else None,
    lambda m: (m.kind, m.lasts) if m.is_model else None,
    lambda m: (m.name, m.lasts) if m.is_model else None,
    lambda m: (m.name, m.kind, m.weights, m.output, m.lasts),
    lambda m: (m.kind, m.weights, m.output, m.lasts) if m.weights or m.output else None,
    lambda m: (m.name, m.kind, m.weights, m.follows, m.lasts),
    lambda m: (m.name, m.weights, m.output, m.lasts),
    lambda m: (m.kind, m.weights, m.follows, m.lasts),
    lambda m: (m.name, m.weights) if m.weights else None,
    lambda m: m.weights or None,
    lambda m: m.name,
    lambda m: (bool(m.weights), m.output) if m.output else None,
)
_TENSOR_PASSES: tuple[Callable[[_Tensor], Hashable], ...] = (
    lambda t: t,
    lambda t: (t.first, t.second) if t.second and t.first != t.second else None,
    lambda t: t.name,
    lambda t: t.first,
    lambda t: (t.name[0], t.sizes),
)
# A role by whose tensors the slots are matched, and the roles that share those slots.
_SLOTS = {
    Role.WEIGHT: (Role.WEIGHT, Role.WEIGHT_GRADIENT),
    Role.HELD: (Role.HELD, Role.REDUCED),
    Role.BUFFER: (Role.BUFFER,),
    Role.OUTPUT: (Role.OUTPUT, Role.OUTPUT_GRADIENT, Role.LOSS_GRADIENT),
}


def match(a: Ranks, b: Ranks) -> Matched:
    """Return B under A's names. Ranks are matched apart, as a pipeline's run different modules."""
    under_a = dict(b)
    renamed: dict[str, str] = {}
    alone: tuple[dict[str, None], dict[str, None]] = {}, {}
    for rank in sorted(a.keys() & b.keys()):
        pairs = _pair_modules(a[rank], b[rank])
        under_a[rank] = _with_modules_renamed(b[rank], pairs, a[rank])
        renamed |= {old: new for new, old in pairs.items() if old != _moved(new, pairs)}
        paired = set(pairs.values())
        alone[0].update(dict.fromkeys(name for name in a[rank].sources if name not in paired))
        alone[1].update(dict.fromkeys(name for name in b[rank].sources if name not in pairs))
    for role, roles in _SLOTS.items():
        under_a = _with_slots_renamed(a, under_a, role, roles)
    mine, theirs = ([n for n in own if not (n and parent_of(n) in own)] for own in alone)
    return Matched(under_a, renamed, (mine, theirs))


def models_of(one: Fingerprints) -> set[str]:
    """Return the modules that the script itself calls in training, and that have weights."""
    called = {""} & one.sources.keys()
    weighted, lasting = set(), set()
    for call, role, _ in one.rows:
        if role in (Role.BATCH, Role.LOSS_GRADIENT):
            called.add(call.module)
        elif role in (Role.WEIGHT, Role.HELD):
            weighted.add(call.module)
        if call.step > 1 and role not in (Role.HELD, Role.REDUCED, Role.BUFFER):
            lasting.add(call.module)
    models = {name for name in called if any(is_within(inner, name) for inner in weighted)}
    return models & lasting or models


def _pair_modules(a: Fingerprints, b: Fingerprints) -> dict[str, str]:
    """Return A's name for each module of B that has a counterpart."""
    mine, theirs = _modules(a), _modules(b)
    models = models_of(a)
    outputs = [[side[n].output for n in sorted(models) if n in side] for side in (mine, theirs)]
    is_built_alike = {m[:2] for m in mine.values()} == {m[:2] for m in theirs.values()}
    if is_built_alike and outputs[0] != outputs[1]:  # then weights that changed places are a fault
        return {name: name for name in theirs}
    return _pairs(mine, theirs, _MODULE_PASSES)


def _pairs(
    a: Mapping[Name, Item], b: Mapping[Name, Item], passes: Iterable[Callable[[Item], Hashable]]
) -> dict[Name, Name]:
    """Return A's name by B's. Items that have the same key in a pass are paired in their order."""
    found: dict[Name, Name] = {}
    free = dict(a)
    for key_of in passes:
        waiting = defaultdict(list)
        for name, item in reversed(free.items()):
            waiting[key_of(item)].append(name)
        waiting.pop(None, None)
        for name, item in b.items():
            if name not in found and (alike := waiting.get(key_of(item))):
                found[name] = alike.pop()
                del free[found[name]]
    return found


def _modules(one: Fingerprints) -> dict[str, _Module]:
    """Describe each module that was called, in the order of execution."""
    firsts: dict[tuple[str, Role], tuple[Hashable, list[int]]] = {}
    lasting = set()
    for (call, role, _), row in one.rows.items():
        if role in (Role.WEIGHT, Role.OUTPUT):
            first_call, hashes = firsts.setdefault((call.module, role), (call, []))
            if call == first_call:
                hashes.append(int(one.hashes[row]))
            if call.step > 1:
                lasting.add(call.module)

    def first(name: str, role: Role) -> tuple[int, ...]:
        return tuple(sorted(firsts.get((name, role), (None, []))[1]))

    owners = Counter(first(name, Role.WEIGHT) for name in one.sources)
    models = models_of(one)
    found: dict[str, _Module] = {}
    follows: tuple[int, ...] = ()
    for name, source in one.sources.items():
        weights, output = first(name, Role.WEIGHT), first(name, Role.OUTPUT)
        found[name] = _Module(
            name, source.kind, weights, output, follows, name in lasting, name in models
        )
        if weights and owners[weights] == 1:
            follows = weights
    return found


def _moved(name: str, pairs: dict[str, str]) -> str:
    """Return the name that a module gets by moving with the nearest paired module around it."""
    outer = next((outer for outer in ancestors(name) if outer in pairs), None)
    if outer is None:
        return name
    return ".".join(filter(None, (pairs[outer], name.removeprefix(outer).lstrip("."))))


def _with_modules_renamed(b: Fingerprints, pairs: dict[str, str], a: Fingerprints) -> Fingerprints:
    if all(new == old for new, old in pairs.items()):
        return b
    names = dict(pairs)
    taken = {*a.sources}
    for name in dict.fromkeys([*b.sources, *(place.call.module for place in b.rows)]):
        if name not in names:
            wanted = _moved(name, pairs)
            while wanted in taken:
                wanted += _ALONE
            names[name] = wanted
            taken.add(wanted)
    rows = {
        _at(place, (names[place.call.module], place.slot)): row for place, row in b.rows.items()
    }
    return replace(b, rows=rows, sources={names[name]: s for name, s in b.sources.items()})


def _with_slots_renamed(a: Ranks, b: Ranks, role: Role, roles: tuple[Role, ...]) -> Ranks:
    """Match the weights, the buffers or the model's outputs, which may be in another container."""
    mine, theirs = _tensors(a, role), _tensors(b, role)
    pairs = _pairs(mine, theirs, _TENSOR_PASSES)
    if all(new == old for new, old in pairs.items()):
        return b
    names = {name: (name[0], name[1] + _ALONE) for name in theirs if name in mine} | pairs

    def renamed(place: Place) -> Place:
        name = names.get((place.call.module, place.slot)) if place.role in roles else None
        return _at(place, name) if name else place

    return {
        rank: replace(one, rows={renamed(place): row for place, row in one.rows.items()})
        for rank, one in b.items()
    }


def _tensors(side: Ranks, role: Role) -> dict[_Slot, _Tensor]:
    """Describe each tensor of a role over all ranks, since a rank may hold only a shard of it."""
    rows: dict[_Slot, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for rank, one in sorted(side.items()):
        models = models_of(one) if role == Role.OUTPUT else None
        for place, row in one.rows.items():
            if place.role == role and (models is None or place.call.module in models):
                rows[place.call.module, place.slot][rank].append(row)

    def hashes(own: dict[int, list[int]], nth: int) -> tuple[int, ...]:
        return tuple(int(side[rank].hashes[at[nth]]) for rank, at in own.items() if nth < len(at))

    return {
        name: _Tensor(
            name,
            tuple(int(side[rank].sizes[at[0]]) for rank, at in own.items()),
            hashes(own, 0),
            hashes(own, 1),
        )
        for name, own in rows.items()
    }


def _at(place: Place, name: _Slot) -> Place:
    return Place(place.call._replace(module=name[0]), place.role, name[1])
