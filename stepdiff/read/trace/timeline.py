"""Puts the host's events on one timeline, nested, so that each instant has one owner.

Here and in the modules that follow it, `a.take(b)` stands for `a[b]`: with 32-bit indices, which
halve the memory, it is several times faster.
"""

from dataclasses import dataclass

import numpy as np

from stepdiff.read.trace.events import Events, Kind, NotATrace
from stepdiff.read.trace.names import Names

MAX_DEPTH = 5000
_BLOCK = 2**15  # events, whose columns fit in the processor's cache


@dataclass
class Timeline:
    """Events in order of their start. Event 0 is a root that spans them all."""

    kind: np.ndarray
    name: np.ndarray
    start: np.ndarray
    end: np.ndarray
    link: np.ndarray
    parent: np.ndarray

    def nearest(self, wanted: np.ndarray) -> np.ndarray:
        """Return each event's closest wanted ancestor, which may be itself, or else the root."""
        return follow(np.where(wanted, np.arange(len(wanted), dtype=np.int32), self.parent))


def follow(pointer: np.ndarray) -> np.ndarray:
    """Return where each chain of pointers ends. Every pass doubles the stride."""
    while not np.array_equal(further := pointer.take(pointer), pointer):
        pointer = further
    return pointer


def build_timeline(events: Events, names: Names, marker: np.ndarray, stacks: bool) -> Timeline:
    # An annotation opens inside one Python call and closes inside another, so it cannot nest
    # among them.
    on_host = (events.kind <= Kind.RUNTIME) & ~marker
    if stacks:
        on_host &= events.kind != Kind.ANNOTATION
    threads = _training_threads(events, names, on_host, marker)
    chosen = np.flatnonzero(on_host & np.isin(events.thread, threads))
    chosen = chosen[np.lexsort((events.kind[chosen], -events.end[chosen], events.start[chosen]))]
    chosen = np.insert(chosen, 0, 0)  # the root's place

    def column(values: np.ndarray, root: int) -> np.ndarray:
        ordered = values.take(chosen)
        ordered[0] = root
        return ordered

    name = column(events.name, 0)
    start = column(events.start, events.start.min() - 1)
    end = column(events.end, events.end.max() + 1)
    kind, link = column(events.kind, Kind.OTHER), column(events.link, -1)
    parent = _nest(start, end, names.builtin.take(name) & (kind != Kind.OTHER))
    return Timeline(kind, name, start, end, link, parent)


def _training_threads(
    events: Events, names: Names, on_host: np.ndarray, marker: np.ndarray
) -> list[int]:
    """Return the main thread, and autograd's, which work while it waits in `backward`."""

    def threads_with(wanted: np.ndarray) -> np.ndarray:
        return np.bincount(events.thread[wanted], minlength=events.thread.max() + 1)

    phase = names.phase.take(events.name)
    autograd = threads_with(on_host & names.backward_node.take(events.name)) > 0
    operators = threads_with(on_host & (events.kind == Kind.OPERATOR))
    stepping = threads_with(marker)
    modelling = threads_with(on_host & (phase >= 0)) * (operators > 0)
    leading = threads_with(on_host & (phase > 1))
    clues = (stepping, leading, modelling * ~autograd, operators, threads_with(on_host))
    main = int(next((clue for clue in clues if clue.any()), clues[-1]).argmax())
    threads = [main, *np.flatnonzero(autograd)]
    launching = threads_with(events.kind == Kind.RUNTIME)
    if not launching[threads].any():  # some versions number a thread differently for CUDA's calls
        threads += list(np.flatnonzero((launching > 0) & (operators == 0)))
    return threads


def _nest(start: np.ndarray, end: np.ndarray, builtin: np.ndarray) -> np.ndarray:
    """Return each event's parent. An event that outlasts its parent is shortened in `end`."""
    # Clocks disagree a little, so an event belongs to what holds its middle. The profiler can
    # miss a builtin's return, so only its start means anything.
    instant = np.where(builtin, start, (start + end) // 2)
    builtins = np.flatnonzero(builtin)
    caller = _innermost_open(np.where(builtin, start[0], end), instant)[builtins]
    by_caller = np.argsort(caller, kind="stable")
    builtins, caller = builtins[by_caller], caller[by_caller]
    # It has returned by the time its caller calls the next one, or returns itself.
    latest = end[caller]
    again = np.flatnonzero(caller[:-1] == caller[1:])
    latest[again] = start[builtins[again + 1]]
    end[builtins] = np.minimum(end[builtins], latest)

    parent = _innermost_open(end, instant)
    np.minimum(end, end.take(parent), out=end)
    return parent


def _innermost_open(end: np.ndarray, instant: np.ndarray) -> np.ndarray:
    """Return for each event the latest earlier one that has not ended by its instant."""
    parent = np.arange(-1, len(end) - 1, dtype=np.int32)
    parent[0] = 0
    for first in range(1, len(end), _BLOCK):  # earlier blocks are settled, and shorten the search
        searching = np.arange(first, min(first + _BLOCK, len(end)))
        candidate: np.ndarray = searching - 1
        for _ in range(MAX_DEPTH):
            ended = np.flatnonzero(end.take(candidate) <= instant.take(searching))
            if not len(ended):
                break
            searching = searching.take(ended)
            parent[searching] = candidate = parent.take(candidate.take(ended))
        else:
            raise NotATrace(f"calls nested more than {MAX_DEPTH} deep")
    return parent
