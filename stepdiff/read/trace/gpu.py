"""Reads the GPU's side of a trace: who launched what, how long it ran, and who waited for it."""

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
    """Columns with one entry for each kernel or copy of the counted steps, as launched."""

    launch: np.ndarray  # into the timeline; its root if the launch is not there
    name: np.ndarray
    busy_ns: np.ndarray  # overlapping work shares its time, and hidden communication has none
    awaited_ns: np.ndarray  # of communication's busy time, that for which the host was blocked
    communication: np.ndarray
    kernel: np.ndarray


def gpu_work(events: Events, timeline: Timeline, names: Names, steps: np.ndarray) -> GpuWork:
    work = np.flatnonzero(_on_gpu(events))
    work = work[np.lexsort((events.start[work], events.link[work]))]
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
    _, since, until = _blocking_calls(timeline, names)
    if not talking:
        since = until = since[:0]
    times = np.sort(np.concatenate((start, end, since, until)))
    computing = _running(times, start[~communication], end[~communication])
    communicating = _running(times, start[communication], end[communication])
    exposed = (computing == 0) / communicating.clip(min=1)
    busy = np.where(
        communication,
        _integral(times, exposed, start, end),
        _integral(times, 1 / computing.clip(min=1), start, end),
    )
    awaited = _integral(times, exposed * (_running(times, since, until) > 0), start, end)
    is_kernel = events.kind[work] == Kind.KERNEL
    return GpuWork(launch, name, busy, awaited * communication, communication, is_kernel)


def waits(events: Events, timeline: Timeline, names: Names) -> np.ndarray:
    """Return the nanoseconds that each of the timeline's events spent waiting for a busy GPU."""
    calls, since, until = _blocking_calls(timeline, names)
    waited = np.zeros(len(timeline.kind))
    waited[calls] = _while_running(events, _on_gpu(events), since, until)
    return waited


def gloo_waits(events: Events, timeline: Timeline, names: Names) -> tuple[np.ndarray, np.ndarray]:
    """Return the timeline's waits for a collective, and the nanoseconds that gloo ran in each."""
    in_gloo = _in_gloo(events)
    waiting = names.waits_for_work.take(timeline.name) & in_gloo.any()
    waiting[0] = False
    calls = np.flatnonzero(waiting & ~waiting.take(timeline.parent))
    return calls, _while_running(events, in_gloo, timeline.start[calls], timeline.end[calls])


def gloo_running(events: Events, steps: np.ndarray) -> float:
    """Return the nanoseconds of the steps during which a collective was running on the CPU."""
    return float(_while_running(events, _in_gloo(events), *steps.T).sum())


def _blocking_calls(timeline: Timeline, names: Names) -> tuple[np.ndarray, ...]:
    """Return the calls into CUDA, and the span in which a busy GPU would be holding each up."""
    in_cuda = timeline.kind == Kind.RUNTIME
    calls = np.flatnonzero(in_cuda & ~in_cuda.take(timeline.parent))
    grace = np.where(names.sync[timeline.name[calls]], 0, USUAL_CALL_NS)
    until = timeline.end[calls]
    return calls, np.minimum(timeline.start[calls] + grace, until), until


def _while_running(
    events: Events, wanted: np.ndarray, since: np.ndarray, until: np.ndarray
) -> np.ndarray:
    start, end = events.start[wanted], events.end[wanted]
    times = np.sort(np.concatenate((start, end)))
    return _integral(times, _running(times, start, end) > 0, since, until)


def _in_gloo(events: Events) -> np.ndarray:
    named = np.array([name.startswith("gloo:") for name in events.names])
    return named.take(events.name) & (events.kind <= Kind.ANNOTATION)


def _on_gpu(events: Events) -> np.ndarray:
    return (events.kind == Kind.KERNEL) | (events.kind == Kind.COPY)


def _running(times: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Count the spans that are open between each time and the next."""
    begun = np.searchsorted(np.sort(start), times[:-1], side="right")
    return begun - np.searchsorted(np.sort(end), times[:-1], side="right")


def _integral(
    times: np.ndarray, rate: np.ndarray, start: np.ndarray, end: np.ndarray
) -> np.ndarray:
    if not len(times):
        return np.zeros(len(start))
    total = np.concatenate(([0.0], np.cumsum(np.diff(times) * rate)))
    return np.interp(end, times, total) - np.interp(start, times, total)
