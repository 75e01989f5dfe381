"""Tells a collective's own time from waiting for other ranks, which its kernel includes.

The rank that comes last waits for nobody, so the shortest time over the ranks is the collective's.

Groups that use one call path, such as two tensor-parallel groups, are taken together, so a slower
group's excess counts as waiting. A trace that an earlier release reduced to sums gives only an
upper bound of the own time.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stepdiff.records.recordings.trace import (
    COMMUNICATION,
    COMMUNICATION_OR_LATENESS,
    LATENESS,
    Trace,
)

LABELS = (COMMUNICATION, LATENESS, COMMUNICATION_OR_LATENESS)
# A send's other end has another call path, so the shortest time on this one may still be waiting.
_POINT_TO_POINT = re.compile(r"p2p|[:_]i?(send|recv)(?![a-z])")


class Part(NamedTuple):
    """One labelled share of a step's time in the collectives that one node issued."""

    node: int
    label: str  # one of LABELS
    exposed_us: float
    awaited_us: float
    on_gpu: bool


class _Issued(NamedTuple):
    """One node's collectives, in microseconds a step for each call."""

    node: int
    on_gpu: bool
    exposed: np.ndarray
    awaited: np.ndarray


def split_collectives(traces: Sequence[Trace], apart: bool) -> list[list[Part]]:
    """Split each trace's collectives into transfer and waiting, or leave them whole unless `apart`.

    The nth call by one path is taken for the same collective on all the ranks of a run.
    """
    seen: Counter[int | None] = Counter()
    alike: dict[object, list[tuple[int, _Issued]]] = defaultdict(list)
    can_tell = {}
    for at, trace in enumerate(traces):
        seen[trace.rank] += 1  # a rank's second trace is of a second run
        for issued in _issued(trace):
            path = _path(trace, issued.node)
            key = (seen[trace.rank], path, issued.on_gpu, len(issued.exposed))
            alike[key].append((at, issued))
            can_tell[key] = apart and not any(map(_POINT_TO_POINT.search, path[:2]))
    parts: list[list[Part]] = [[] for _ in traces]
    for key, is_told in can_tell.items():
        shortest = np.min([issued.exposed for _, issued in alike[key]], axis=0)
        for at, (node, on_gpu, exposed, awaited) in alike[key]:
            shares = {COMMUNICATION_OR_LATENESS: (exposed, awaited)}
            if is_told and len(alike[key]) > 1:
                own = np.minimum(awaited, shortest)  # the transfer comes last, as does the wait
                shares = {
                    COMMUNICATION: (shortest, own),
                    LATENESS: (exposed - shortest, awaited - own),
                }
            parts[at] += [
                Part(node, label, float(us.sum()), float(blocked.sum()), on_gpu)
                for label, (us, blocked) in shares.items()
            ]
    return parts


def tells_lateness(traces: Sequence[Trace]) -> bool:
    """Return whether the traces can tell transfer from waiting, or have no collectives at all."""
    return len(_ranks(traces)) > 1 or not any(trace.waiting_us for trace in traces)


def own_work_us(trace: Trace) -> float:
    """Return a rank's time outside collectives, or its host's work if that goes on during them."""
    host_us = min(sum(trace.tree.host_us), trace.step_us) if trace.gpu and trace.waiting_us else 0
    return max(trace.step_us - trace.waiting_us, host_us)


def occasional_waiting_us(trace: Trace) -> float:
    """Return how much longer the mean step waits in collectives than the median step does."""
    steps = trace.counted_steps
    by_step = np.zeros(steps)
    for issued in _issued(trace):
        if len(issued.exposed) % steps == 0:  # else it is not known which step made which call
            by_step += issued.exposed.reshape(steps, -1).sum(axis=1) * steps
    return max(float(by_step.mean() - np.median(by_step)), 0)


def lateness_caveats(a: Sequence[Trace], b: Sequence[Trace], is_untold: bool) -> Iterator[str]:
    if not any(trace.waiting_us for trace in (*a, *b)):
        return
    if not (tells_lateness(a) and tells_lateness(b)):
        yield (
            "A side has the trace of one rank only, which cannot tell a collective's own time from "
            "waiting for other ranks. Profile every rank."
        )
        return
    if is_untold:
        yield (
            "Sends, receives, and collectives that only one traced rank issues by that call path "
            f"cannot be told from waiting for other ranks: they are in {COMMUNICATION_OR_LATENESS}."
        )
    if any(len(_ranks(side)) < (trace.world_size or 0) for side in (a, b) for trace in side):
        yield "Not every rank was traced, so waiting for the others counts as communication."
    yield from dict.fromkeys(warning for trace in (*a, *b) for warning in trace.warnings)


def _ranks(traces: Sequence[Trace]) -> set[int]:
    return {trace.rank for trace in traces if trace.rank is not None}


def _issued(trace: Trace) -> Iterator[_Issued]:
    times: dict[tuple[int, bool], list[tuple[float, float]]] = defaultdict(list)
    calls = trace.transfers
    columns = (calls.node, calls.on_gpu, calls.exposed_us, calls.awaited_us)
    for node, on_gpu, exposed, awaited in zip(*columns, strict=True):
        times[node, on_gpu].append((exposed, awaited))
    for (node, on_gpu), pairs in times.items():
        yield _Issued(node, on_gpu, *np.array(pairs).T * (1 / trace.counted_steps))


def _path(trace: Trace, node: int) -> tuple[str, ...]:
    """Return the names on a node's call path, the innermost first."""
    names = []
    while node:
        names.append(trace.names[trace.tree.name[node]])
        node = trace.tree.parent[node]
    return tuple(names)
