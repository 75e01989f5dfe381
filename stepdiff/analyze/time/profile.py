"""One side's traces as arrays: a typical step, averaged over the ranks."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from stepdiff.analyze.time.rank_waits import Part
from stepdiff.read.trace.names import is_communication
from stepdiff.records.recordings.trace import (
    COMMUNICATION,
    COMMUNICATION_OR_LATENESS,
    ISSUING,
    PHASES,
    Trace,
)

_ISSUES = re.compile(
    r"torch/distributed/(c10d_logger\.py|_functional_collectives\.py"
    r"|distributed_c10d\.py:(isend|irecv|batch_isend_irecv))"
)
_ENDS_COALESCING = "contextlib.py:__exit__"


class Profile:
    """Each array has one entry for each node of each trace, in ms or calls a step.

    `site_of(name, phase)` numbers the sites, so that two sides can share their numbers. Each of
    a trace's `parts` is one more node, under the one that issued the collectives, and a site of
    its label: so their time belongs to no function, and cannot move between functions.
    """

    def __init__(
        self,
        traces: Sequence[Trace],
        parts: Sequence[Sequence[Part]],
        site_of: Callable[[str, int], int],
        by_mean: bool = False,
    ) -> None:
        self.traces = traces
        sizes = [len(trace.tree.parent) for trace in traces]
        self.offsets = np.cumsum([0, *sizes[:-1]])
        added = [part for own in parts for part in own]
        issuers = [at + p.node for at, own in zip(self.offsets, parts, strict=True) for p in own]

        def joined(column: Callable[[Trace], Sequence | np.ndarray], rest: int = 0) -> np.ndarray:
            return np.concatenate([*map(column, traces), np.full(len(added), rest)])

        def ms(column: Callable[[Trace], Sequence[int]]) -> np.ndarray:
            return joined(column) / (1000 * len(traces))

        def of_parts(values: Sequence[float]) -> np.ndarray:
            return np.concatenate((np.zeros(sum(sizes)), values))

        counts = [trace.counted_steps * len(traces) for trace in traces]
        steps = np.repeat([*counts, 1], [*sizes, len(added)])
        self.is_part = of_parts([1] * len(added)) > 0
        self.parent = joined(lambda trace: trace.tree.parent)
        self.parent += np.concatenate((np.repeat(self.offsets, sizes), np.array(issuers, int)))
        self.phase = joined(lambda trace: trace.tree.phase)
        self.phase[self.is_part] = self.phase[issuers]
        self.names = [trace.names[name] for trace in traces for name in trace.tree.name]
        self.names += [part.label for part in added]
        self.is_site = joined(lambda trace: np.array(trace.tree.name) < trace.sites, 1) > 0
        owner = np.where(self.is_site, np.arange(len(self.parent)), self.parent)
        owned = zip(owner.tolist(), self.phase.tolist(), strict=True)
        self.site = np.array([site_of(self.names[node], phase) for node, phase in owned])
        self.issued_by = self.site[self.parent]  # for the parts
        if added:  # what it costs the host to issue collectives moves with them too
            for node in self._issuing(set(issuers)):
                self.site[node] = site_of(ISSUING, self.phase[node])
        self.host = ms(lambda trace: trace.mean_host_us if by_mean else trace.tree.host_us)
        self.wait = ms(lambda trace: trace.tree.wait_us)
        self.compute = ms(_compute_us)
        self.exposed = of_parts([part.exposed_us for part in added]) / (1000 * len(traces))
        self.awaited = of_parts([part.awaited_us for part in added]) / (1000 * len(traces))
        self.is_own = of_parts([part.label == COMMUNICATION for part in added]) > 0
        self.is_untold = of_parts([part.label == COMMUNICATION_OR_LATENESS for part in added]) > 0
        self.on_gpu = of_parts([part.on_gpu for part in added]) > 0
        # What takes as long with the profiler as without, and what it may have stretched.
        self.work = self.compute + self.exposed * self.is_own
        self.waiting = self.exposed * ~self.is_own
        self.syncs = joined(lambda trace: trace.tree.syncs) / steps
        self.entered = joined(lambda trace: trace.tree.entered) / steps
        self.calls = np.column_stack(
            (
                joined(lambda trace: trace.tree.calls.python) / steps,
                joined(lambda trace: trace.tree.calls.builtin) / steps,
                joined(lambda trace: trace.tree.calls.operator) / steps,
                joined(lambda trace: trace.tree.calls.runtime) / steps,
            )
        )

    def _issuing(self, issuers: set[int]) -> Iterator[int]:
        for node in np.flatnonzero(~self.is_site).tolist():
            name = self.names[node]
            if _ISSUES.match(name) or (node in issuers and name == _ENDS_COALESCING):
                yield node

    def steps_by_site(self, sites: int) -> Iterator[np.ndarray]:
        """Yield the host's microseconds by step and by site, for each trace of several steps."""
        for trace, offset in zip(self.traces, self.offsets, strict=True):
            if len(steps := trace.steps_host_us) > 1:
                names, first = np.unique(trace.tree.name, return_index=True)
                numbers = np.zeros(len(trace.names), int)
                numbers[names] = self.site[offset + first]
                yield np.array([np.bincount(numbers[: trace.sites], us, sites) for us in steps])

    def mean(self, figure: Callable[[Trace], float]) -> float:
        return sum(map(figure, self.traces)) / len(self.traces)

    @property
    def profiled_ms(self) -> float:
        return self.mean(lambda trace: trace.step_us) / 1000

    def by_site(self, values: np.ndarray, sites: int) -> np.ndarray:
        return np.bincount(self.site, values, sites)

    def calls_of_sites(self, sites: int) -> list[float]:
        return self.by_site(self.entered * self.is_site, sites).round(6).tolist()

    def by_phase(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.phase, values, len(PHASES))

    def with_callees(self, values: np.ndarray, sites: int) -> np.ndarray:
        """Sum by site with its callees. Recursion counts once, and collectives only by label."""
        below = (values * ~self.is_part).tolist()
        for node, parent in reversed(list(enumerate(self.parent.tolist()))):
            if parent != node:
                below[parent] += below[node]
        outermost = np.ones(len(values), bool)
        nodes = ancestors = np.arange(len(values))
        while len(nodes):
            rising = self.parent[ancestors] != ancestors
            nodes, ancestors = nodes[rising], self.parent[ancestors[rising]]
            outermost[nodes[self.site[nodes] == self.site[ancestors]]] = False
        return self.by_site(np.array(below) * outermost + values * self.is_part, sites)

    def in_libraries(self, values: np.ndarray) -> Mapping[int, Counter[str]]:
        """Return, for each site, its time in each library function that it calls."""
        totals: dict[int, Counter[str]] = defaultdict(Counter)
        for node in np.flatnonzero(~self.is_site & (values > 0)):
            totals[self.site[node]][self.names[node]] += values[node]
        return totals

    def in_kernels(self) -> Mapping[int, Counter[str]]:
        """Return, for each site, the microseconds of each compute kernel that it launches."""
        totals: dict[int, Counter[str]] = defaultdict(Counter)
        for trace, offset in zip(self.traces, self.offsets, strict=True):
            launches = trace.launches
            talks = list(map(is_communication, trace.kernel_names))
            for node, name, us in zip(launches.node, launches.name, launches.gpu_us, strict=True):
                share = 0 if talks[name] else us / len(self.traces)
                totals[self.site[node + offset]][trace.kernel_names[name]] += share  # type: ignore[assignment]
        return totals

    def stacks(self, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """Yield each node's phase and then its call path. `names` are the names of the sites."""
        paths: list[tuple[str, ...]] = []
        for node, parent in enumerate(self.parent.tolist()):
            name = names[self.site[node]] if self.is_site[node] else self.names[node]
            paths.append((*paths[parent], name) if parent != node else ())
            yield (PHASES[self.phase[node]], *paths[node])


def _compute_us(trace: Trace) -> list[int]:
    """Return each node's time on the GPU, less that of its collectives."""
    compute, launches = list(trace.tree.gpu_us), trace.launches
    talks = list(map(is_communication, trace.kernel_names))
    for node, name, us in zip(launches.node, launches.name, launches.gpu_us, strict=True):
        compute[node] = max(compute[node] - us * talks[name], 0)
    return compute
