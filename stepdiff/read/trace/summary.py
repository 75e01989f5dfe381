"""Turns a trace's events into its record: finds the steps, and sums each node over them.

Without step markers, steps are counted from the optimizer, and without one the trace is one step.
"""

import numpy as np

from stepdiff.read.trace.call_tree import (
    Nodes,
    fold,
    optimizer_steps,
    own_time,
    phases,
    preemptions,
)
from stepdiff.read.trace.events import Events, Kind, NotATrace
from stepdiff.read.trace.gpu import GpuWork, gloo_running, gloo_waits, gpu_work, waits
from stepdiff.read.trace.names import STEP_MARKER, Names, classify, numbered, short_kernel_name
from stepdiff.read.trace.timeline import Timeline, build_timeline
from stepdiff.records.recordings.trace import ROOT, Calls, CallTree, Gpu, Launches, Trace, Transfers

BUSY_MACHINE = 0.02  # of the steps, spent waiting for a core
MOST_STEPS = 50  # whose times are kept one by one
MAX_NODE_STEPS = 20_000_000  # for the median, each node's time in each step is held at once


def summarise(events: Events) -> Trace:
    stacks = bool((events.kind == Kind.PYTHON).any())
    names = classify(events.names, stacks)
    marks = np.array([bool(STEP_MARKER.fullmatch(name)) for name in events.names]).take(events.name)
    events.kind[marks & (events.kind == Kind.KERNEL)] = Kind.OTHER
    marker = marks & (events.kind <= Kind.ANNOTATION)  # the GPU's row repeats each marker
    timeline = build_timeline(events, names, marker, stacks)
    phase = phases(timeline, names, stacks)
    nodes = fold(timeline, names, phase, stacks)

    windows = _marked_steps(events, marker, timeline)
    steps = len(windows)
    if not steps:
        windows, steps = _whole_recording(events), max(optimizer_steps(phase), 1)
    work = gpu_work(events, timeline, names, windows)
    span_ns = int(np.diff(windows).sum())
    # A thread that lacks a core while it waits for the GPU loses nothing.
    span_us = max(span_ns - events.preempted_ns, min(span_ns, float(work.busy_ns.sum()))) / 1000
    if span_us <= 0:
        raise NotATrace("a trace in which no time passes")
    waited = waits(events, timeline, names)
    for_gloo, gloo_ns = gloo_waits(events, timeline, names)
    waited[for_gloo] += gloo_ns
    in_steps = np.searchsorted(windows.ravel(), timeline.start[for_gloo], side="right") % 2 == 1
    labels, sites, node_names = _name_nodes(nodes, names)
    kernel_names, launches = _launches(work, events, nodes, steps)
    kernels = events.kind == Kind.KERNEL
    gpu = _gpu(work, steps) if len(work.name) else None
    waiting_ns = work.busy_ns[work.communication].sum() or gloo_running(events, windows)
    tree, host = _tree(events, timeline, names, nodes, node_names, work, waited, windows, steps)
    site = np.take(node_names, np.where(nodes.site, np.arange(len(node_names)), nodes.parent))
    return Trace(
        steps=len(set(events.name[marks])),
        kernels=int(kernels.sum()),
        kernel_us=int((events.end - events.start)[kernels].sum()) / 1000,
        rank=events.rank,
        counted_steps=steps,
        step_us=round(span_us / steps, 3),
        python_stacks=stacks,
        waiting_us=round(float(waiting_ns) / 1000 / steps, 3),
        gpu=gpu,
        call_costs=events.call_costs,
        names=labels,
        sites=sites,
        kernel_names=kernel_names,
        tree=tree,
        launches=launches,
        world_size=events.world_size,
        device=events.device,
        transfers=_transfers(work, nodes, for_gloo[in_steps], gloo_ns[in_steps]),
        mean_host_us=_us_a_step(host.sum(axis=0), steps),
        steps_host_us=[_us_a_step(np.bincount(site, step, sites), 1) for step in host[:MOST_STEPS]],
    )


def _marked_steps(events: Events, marker: np.ndarray, timeline: Timeline) -> np.ndarray:
    """Return each step's start and end. Stopping the profiler can leave a marker with no step."""
    spans = np.array(sorted({*zip(events.start[marker], events.end[marker], strict=True)}))
    if not len(spans):
        return spans
    spans[:-1, 1] = np.minimum(spans[:-1, 1], spans[1:, 0])
    operators = timeline.start[timeline.kind == Kind.OPERATOR]
    work = np.diff(np.searchsorted(operators if len(operators) else timeline.start, spans)).ravel()
    return spans[(work > 0) | ~work.any()]


def _whole_recording(events: Events) -> np.ndarray:
    known = events.kind != Kind.OTHER
    return np.array([[events.start[known].min(initial=0), events.end[known].max(initial=0)]])


def _tree(
    events: Events,
    timeline: Timeline,
    names: Names,
    nodes: Nodes,
    node_names: list[int],
    work: GpuWork,
    waited: np.ndarray,
    windows: np.ndarray,
    steps: int,
) -> tuple[CallTree, np.ndarray]:
    """Return the call tree, and each node's nanoseconds on the host in each step."""
    size = len(nodes.parent)
    if size * len(windows) > MAX_NODE_STEPS:
        raise NotATrace(f"{len(windows):,} steps of {size:,} call paths; profile fewer steps")
    bounds = np.searchsorted(timeline.start, windows)
    counted = np.zeros(len(timeline.start), bool)
    for first, after in bounds:
        counted[first:after] = True

    def count(wanted: np.ndarray) -> list[int]:
        return np.bincount(nodes.of_event[wanted & counted], minlength=size).tolist()

    def each_step(values: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(nodes.of_event[a:b], values[a:b], size) for a, b in bounds])

    wait = each_step(waited)
    host = np.array([own_time(timeline, nodes, *window) for window in windows]) - wait
    if events.preempted_ns > BUSY_MACHINE * np.diff(windows).sum():
        host -= each_step(
            preemptions(timeline, nodes, counted & (waited == 0), events.preempted_ns)
        )
    host = host.clip(min=0)
    calls = each_step(counted)
    # A garbage collection lands anywhere, in one step. Where every step made the same
    # calls, the median leaves it out; work that some steps skip keeps its mean.
    regular = np.ptp(calls, axis=0) <= calls.max(axis=0) // 10
    typical = np.where(regular, np.median(host, axis=0), host.mean(axis=0)) * len(windows)

    python = timeline.kind == Kind.PYTHON
    builtin = python & names.builtin.take(timeline.name)
    in_cuda = timeline.kind == Kind.RUNTIME
    tree = CallTree(
        parent=nodes.parent.tolist(),
        name=node_names,
        phase=nodes.phase.tolist(),
        entered=count(nodes.entering),
        host_us=_us_a_step(typical, steps),
        wait_us=_us_a_step(wait.sum(axis=0), steps),
        gpu_us=_us_a_step(np.bincount(nodes.of_event[work.launch], work.busy_ns, size), steps),
        syncs=count(in_cuda & names.sync.take(timeline.name)),
        calls=Calls(
            python=count(python & ~builtin),
            builtin=count(builtin),
            operator=count((timeline.kind == Kind.OPERATOR) | (timeline.kind == Kind.ANNOTATION)),
            runtime=count(in_cuda),
        ),
    )
    return tree, host


def _name_nodes(nodes: Nodes, names: Names) -> tuple[list[str], int, list[int]]:
    """Return the names in use with the sites first, the number of sites, and each node's name."""
    labels = [ROOT, *(names.labels[label] for label in nodes.label[1:])]
    keys = list(zip((~nodes.site).tolist(), labels, strict=True))
    order = numbered(keys)
    sites = sum(not library for library, _ in order)
    return [label for _, label in order], sites, [order[key] for key in keys]


def _launches(
    work: GpuWork, events: Events, nodes: Nodes, steps: int
) -> tuple[list[str], Launches]:
    used, which = np.unique(work.name, return_inverse=True)
    shortened = [short_kernel_name(events.names[name]) for name in used]
    order = numbered(shortened)
    name = np.array([order[short] for short in shortened], np.int64)[which]
    node = nodes.of_event[work.launch].astype(np.int64)
    pairs, pair = np.unique(node * len(order) + name, return_inverse=True)
    node, name = np.divmod(pairs, max(len(order), 1))
    gpu_us = _us_a_step(np.bincount(pair, work.busy_ns), steps)
    return list(order), Launches(node.tolist(), name.tolist(), gpu_us)


def _transfers(work: GpuWork, nodes: Nodes, for_gloo: np.ndarray, gloo_ns: np.ndarray) -> Transfers:
    def column(of_kernels: np.ndarray, of_gloo: np.ndarray) -> np.ndarray:
        return np.concatenate((of_kernels[work.communication], of_gloo))

    return Transfers(
        node=nodes.of_event[column(work.launch, for_gloo)].tolist(),
        exposed_us=_us_a_step(column(work.busy_ns, gloo_ns), 1),
        awaited_us=_us_a_step(column(work.awaited_ns, gloo_ns), 1),
        on_gpu=column(work.communication, np.zeros(len(for_gloo), bool)).tolist(),
    )


def _gpu(work: GpuWork, steps: int) -> Gpu:
    return Gpu(
        compute_us=round(float(work.busy_ns[~work.communication].sum()) / 1000 / steps, 3),
        exposed_communication_us=round(
            float(work.busy_ns[work.communication].sum()) / 1000 / steps, 3
        ),
        kernels=int(work.kernel.sum()) / steps,
    )


def _us_a_step(nanoseconds: np.ndarray, steps: int) -> list[int]:
    return np.rint(nanoseconds / 1000 / steps).astype(np.int64).tolist()
