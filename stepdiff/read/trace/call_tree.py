"""Folds a timeline's events into the nodes of a call tree."""

from dataclasses import dataclass

import numpy as np

from stepdiff.read.trace.events import Kind, NotATrace
from stepdiff.read.trace.names import BACKWARD, FORWARD, NO_PHASE, OPTIMIZER, OTHER, Names
from stepdiff.read.trace.timeline import MAX_DEPTH, Timeline

SHORTEST_PREEMPTION_NS = 100_000


@dataclass
class Nodes:
    of_event: np.ndarray  # the node that holds each event's own time
    entering: np.ndarray  # whether the event is a call of its node
    parent: np.ndarray
    label: np.ndarray  # into Names.labels; meaningless for the root
    site: np.ndarray
    phase: np.ndarray


def phases(timeline: Timeline, names: Names, stacks: bool) -> np.ndarray:
    """Return each event's phase. The outermost event decides, so recomputing counts as backward."""
    named = names.phase.take(timeline.name)
    named[0] = NO_PHASE
    naming = named != NO_PHASE
    outermost = naming & (timeline.nearest(naming).take(timeline.parent) == 0)
    phase = named.take(timeline.nearest(outermost))
    phase[phase == NO_PHASE] = OTHER if stacks else FORWARD
    phase[0] = OTHER
    return phase


def optimizer_steps(phase: np.ndarray) -> int:
    """Count how often an optimizer followed a backward pass, however many there are of either."""
    updating = phase[(phase == BACKWARD) | (phase == OPTIMIZER)] == OPTIMIZER
    return int((updating[1:] & ~updating[:-1]).sum())


def fold(timeline: Timeline, names: Names, phase: np.ndarray, stacks: bool) -> Nodes:
    label = names.label.take(timeline.name)
    site = names.site.take(timeline.name) & (timeline.kind != Kind.RUNTIME)
    site[0] = True
    borrowed = np.zeros_like(site)
    if stacks:
        # Autograd's work has no Python frame; it goes to the site whose operator it differentiates.
        backward, forward = _differentiated(timeline, names, phase)
        origin = timeline.nearest(site)[forward]
        backward, origin = backward[origin > 0], origin[origin > 0]
        label[backward] = label[origin]
        site[backward] = borrowed[backward] = True
    caller = timeline.nearest(site).take(timeline.parent)
    kept = site | site.take(timeline.parent) | (phase != phase.take(timeline.parent))
    if stacks:
        kept |= names.backward_node.take(timeline.name) & ~borrowed.take(timeline.parent)

    # One level at a time, since a node is its parent's node, its label and its phase.
    node = np.zeros(len(site), np.int32)
    columns = [(node[:1], label[:1], site[:1], phase[:1])]
    count = 1
    for level in _levels(np.flatnonzero(kept)[1:], caller):
        key = node.take(caller[level]).astype(np.int64) * len(names.labels) + label[level]
        _, first, which = np.unique(key * 4 + phase[level], return_index=True, return_inverse=True)
        node[level] = count + which
        count += len(first)
        example = level[first]
        columns.append((node[caller[example]], label[example], site[example], phase[example]))
    parents, labels, sites, node_phases = map(np.concatenate, zip(*columns, strict=True))
    return Nodes(
        node.take(timeline.nearest(kept)), kept & ~borrowed, parents, labels, sites, node_phases
    )


def own_time(timeline: Timeline, nodes: Nodes, start: int, end: int) -> np.ndarray:
    """Return the nanoseconds that each node took between two instants, without its children."""
    first, last = np.searchsorted(timeline.start, (start, end))
    already_open = [max(int(first) - 1, 0)]
    while already_open[-1]:
        already_open.append(int(timeline.parent[already_open[-1]]))
    inside = np.concatenate((already_open, np.arange(max(first, 1), last)))
    spent = timeline.end[inside].clip(start, end) - timeline.start[inside].clip(start, end)
    size = len(nodes.parent)
    total = np.bincount(nodes.of_event[inside], spent, size)
    in_children = np.bincount(
        nodes.of_event.take(timeline.parent[inside]), spent * (inside > 0), size
    )
    return (total - in_children).clip(min=0)


def preemptions(
    timeline: Timeline, nodes: Nodes, candidate: np.ndarray, total_ns: int
) -> np.ndarray:
    """Share out `total_ns` without a core among the calls that took far longer than their like."""
    own = timeline.end - timeline.start
    own = own - np.bincount(timeline.parent[1:], own[1:], len(own))
    long = np.flatnonzero(candidate & (own > SHORTEST_PREEMPTION_NS))
    near = candidate.copy()  # a cheap sieve first: few events share a long one's node and name
    for column in (nodes.of_event, timeline.name):
        near &= np.bincount(column[long], minlength=column.max() + 1).astype(bool).take(column)

    def kind(events: np.ndarray) -> np.ndarray:
        return (nodes.of_event[events].astype(np.int64) << 32) + timeline.name[events]

    alike = np.flatnonzero(near)
    alike = alike[np.isin(kind(alike), kind(long), kind="sort")]
    alike = alike[np.lexsort((own[alike], kind(alike)))]
    first, after = (np.searchsorted(kind(alike), kind(long), side) for side in ("left", "right"))
    excess = own[long] - own[alike[(first + after - 1) // 2]]
    excess[excess < SHORTEST_PREEMPTION_NS] = 0
    lost = np.zeros(len(own))
    lost[long] = excess * min(total_ns / max(excess.sum(), 1), 1)
    return lost


def _differentiated(
    timeline: Timeline, names: Names, phase: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the backward nodes, and for each the last forward operator of its sequence number."""
    is_node = names.backward_node.take(timeline.name)
    numbered = (timeline.kind == Kind.OPERATOR) & (timeline.link >= 0)
    outer_node = is_node & ~is_node.take(timeline.parent)
    events = np.flatnonzero(numbered & (outer_node | (phase != BACKWARD)))
    events = events[np.argsort(timeline.link[events], kind="stable")]
    forward = events[np.maximum.accumulate(np.where(is_node[events], 0, np.arange(len(events))))]
    paired = is_node[events] & ~is_node[forward] & (timeline.link[forward] == timeline.link[events])
    return events[paired], forward[paired]


def _levels(events: np.ndarray, parent: np.ndarray) -> list[np.ndarray]:
    depth = np.ones(len(parent), np.int32)
    depth[0] = 0
    while parent.any():
        depth, parent = depth + depth.take(parent), parent.take(parent)
    if depth.max() > MAX_DEPTH:
        raise NotATrace(f"calls nested more than {MAX_DEPTH} deep")
    events = events[np.argsort(depth[events].astype(np.int16), kind="stable")]
    return np.split(events, np.flatnonzero(np.diff(depth[events])) + 1)
