"""The GPU's side of a trace: who launched what, how long it was busy, and who waited for it."""

from dataclasses import dataclass

import numpy as np

from stepdiff.read.trace.events import Events, Kind
from stepdiff.read.trace.names import Names, is_communication
from stepdiff.read.trace.timeline import Timeline

# A call into CUDA that takes longer than this while the GPU is busy was held up by it: a copy to
# pageable memory, a free, or a launch into a full queue.
USUAL_CALL_NS = 100_000


@dataclass
class GpuWork:
    """Columns with one entry for each kernel or copy of the counted steps."""

    launch: np.ndarray  # into the timeline; its root if the launch is not there
    name: np.ndarray
    busy_ns: np.ndarray  # overlapping work shares its time, and hidden communication has none
    communication: np.ndarray
    kernel: np.ndarray


def gpu_work(events: Events, timeline: Timeline, steps: np.ndarray) -> GpuWork:
    work = np.flatnonzero(_on_gpu(events))
    calls = np.flatnonzero((timeline.kind == Kind.RUNTIME) & (timeline.link >= 0))
    calls = np.insert(calls[np.argsort(timeline.link[calls])], 0, 0)
    found = calls[np.searchsorted(timeline.link[calls], events.link[work]).clip(max=len(calls) - 1)]
    launch = np.where(timeline.link[found] == events.link[work], found, 0)
    # The GPU lags: work belongs to the step that launched it, which may not have been profiled.
    when = np.where(launch > 0, timeline.start[launch], events.start[work])
    counted = np.searchsorted(steps.ravel(), when, side="right") % 2 == 1
    if len(calls) > 1:
        link = events.link[work]
        counted &= (link < 0) | (link >= timeline.link[calls[1]])
    work, launch = work[counted], launch[counted]

    name, start, end = events.name[work], events.start[work], events.end[work]
    talking = [at for at in set(name.tolist()) if is_communication(events.names[at])]
    communication = np.isin(name, talking)
    times = np.sort(np.concatenate((start, end)))
    computing = _running(times, start[~communication], end[~communication])
    communicating = _running(times, start[communication], end[communication])
    busy = np.where(
        communication,
        _integral(times, (computing == 0) / communicating.clip(min=1), start, end),
        _integral(times, 1 / computing.clip(min=1), start, end),
    )
    return GpuWork(launch, name, busy, communication, events.kind[work] == Kind.KERNEL)


def waits(events: Events, timeline: Timeline, names: Names) -> np.ndarray:
    """The nanoseconds that each of the timeline's events spent waiting for a busy GPU."""
    on_gpu = _on_gpu(events)
    start, end = events.start[on_gpu], events.end[on_gpu]
    times = np.sort(np.concatenate((start, end)))
    in_cuda = timeline.kind == Kind.RUNTIME
    calls = np.flatnonzero(in_cuda & ~in_cuda.take(timeline.parent))
    grace = np.where(names.sync[timeline.name[calls]], 0, USUAL_CALL_NS)
    since = np.minimum(timeline.start[calls] + grace, timeline.end[calls])
    waited = np.zeros(len(timeline.kind))
    waited[calls] = _integral(times, _running(times, start, end) > 0, since, timeline.end[calls])
    return waited


def in_gloo(events: Events, steps: np.ndarray) -> float:
    """The nanoseconds of the steps during which a collective was running on the CPU."""
    named = np.array([name.startswith("gloo:") for name in events.names])
    collective = named.take(events.name) & (events.kind <= Kind.ANNOTATION)
    start, end = events.start[collective], events.end[collective]
    times = np.sort(np.concatenate((start, end)))
    return float(_integral(times, _running(times, start, end) > 0, *steps.T).sum())


def _on_gpu(events: Events) -> np.ndarray:
    return (events.kind == Kind.KERNEL) | (events.kind == Kind.COPY)


def _running(times: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """How many spans are open between each time and the next."""
    begun = np.searchsorted(np.sort(start), times[:-1], side="right")
    return begun - np.searchsorted(np.sort(end), times[:-1], side="right")


def _integral(
    times: np.ndarray, rate: np.ndarray, start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    if not len(times):
        return np.zeros(len(start))
    total = np.concatenate(([0.0], np.cumsum(np.diff(times) * rate)))
    return np.interp(end, times, total) - np.interp(start, times, total)
