"""One side's traces as arrays: a typical step, averaged over the ranks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from stepdiff.records.trace import PHASES, Trace


class Profile:
    """Each array has one entry for each node of each trace, in ms or calls a step.

    `site_of(name, phase)` numbers the sites, so that two sides can share their numbers.
    """

    def __init__(self, traces: Sequence[Trace], site_of: Callable[[str, int], int]) -> None:
        self.traces = traces
        sizes = [len(trace.tree.parent) for trace in traces]
        self.offsets = np.cumsum([0, *sizes[:-1]])

        def joined(column: Callable[[Trace], Sequence | np.ndarray]) -> np.ndarray:
            return np.concatenate([column(trace) for trace in traces])

        def ms(column: Callable[[Trace], Sequence[int]]) -> np.ndarray:
            return joined(column) / (1000 * len(traces))

        steps = np.repeat([trace.counted_steps * len(traces) for trace in traces], sizes)
        self.parent = joined(lambda trace: trace.tree.parent) + np.repeat(self.offsets, sizes)
        self.phase = joined(lambda trace: trace.tree.phase)
        self.names = [trace.names[name] for trace in traces for name in trace.tree.name]
        self.is_site = joined(lambda trace: np.array(trace.tree.name) < trace.sites)
        owner = np.where(self.is_site, np.arange(len(self.parent)), self.parent)
        owned = zip(owner.tolist(), self.phase.tolist(), strict=True)
        self.site = np.array([site_of(self.names[node], phase) for node, phase in owned])
        self.host = ms(lambda trace: trace.tree.host_us)
        self.wait = ms(lambda trace: trace.tree.wait_us)
        self.gpu = ms(lambda trace: trace.tree.gpu_us)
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
        """By site, counting a recursive call once."""
        below = values.tolist()
        for node, parent in reversed(list(enumerate(self.parent.tolist()))):
            if parent != node:
                below[parent] += below[node]
        outermost = np.ones(len(values), bool)
        nodes = ancestors = np.arange(len(values))
        while len(nodes):
            rising = self.parent[ancestors] != ancestors
            nodes, ancestors = nodes[rising], self.parent[ancestors[rising]]
            outermost[nodes[self.site[nodes] == self.site[ancestors]]] = False
        return self.by_site(np.array(below) * outermost, sites)

    def in_libraries(self, values: np.ndarray) -> Mapping[int, Counter[str]]:
        """For each site, its time in each library function that it calls."""
        totals: dict[int, Counter[str]] = defaultdict(Counter)
        for node in np.flatnonzero(~self.is_site & (values > 0)):
            totals[self.site[node]][self.names[node]] += values[node]
        return totals

    def in_kernels(self) -> Mapping[int, Counter[str]]:
        """For each site, the GPU's microseconds in each kernel that it launches."""
        totals: dict[int, Counter[str]] = defaultdict(Counter)
        for trace, offset in zip(self.traces, self.offsets, strict=True):
            launches = trace.launches
            for node, name, us in zip(launches.node, launches.name, launches.gpu_us, strict=True):
                share = us / len(self.traces)
                totals[self.site[node + offset]][trace.kernel_names[name]] += share  # type: ignore[assignment]
        return totals

    def stacks(self, names: Sequence[str]) -> Iterator[tuple[str, ...]]:
        """Each node's callers from the outermost down, under its phase. `names` are the sites'."""
        paths: list[tuple[str, ...]] = []
        for node, parent in enumerate(self.parent.tolist()):
            name = names[self.site[node]] if self.is_site[node] else self.names[node]
            paths.append((*paths[parent], name) if parent != node else ())
            yield (PHASES[self.phase[node]], *paths[node])
