"""Estimates what each node of two profiles adds to a step that is not being profiled.

The profiler's cost per call is taken off first, for Python calls, builtins, operators and CUDA
calls. stepdiff's own runs measure those four costs, and other traces get the usual ones.

The faster side's pace then decides how both are weighed, since a side that the host paces and one
that the GPU paces could otherwise differ in every row. Where the host paces, rows are host time
without waits, scaled to the unprofiled step, and collectives count only while they block the host.
Otherwise rows are kernel time, which the profiler does not stretch. The rest of the gap goes to
sites whose other kind of time changed, and then to sites that synchronise more often. So an
`.item()` that was always there is never blamed for slower kernels, but a new one is blamed for the
overlap that it ends.
"""

from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from stepdiff.analyze.time.profile import Profile

Pace = Literal["host", "gpu", "both", "communication"]

# Shares of the step for which the GPU is busy.
GPU_PACES = 0.8
HOST_PACES = 0.5
GPU_MATTERS = 0.15

USUAL_COSTS_US = np.array([0.6, 0.6, 1.5, 2.0])  # in the order of Profile.calls
LEAST_KEPT = 0.1  # of a node's profiled time, however many calls it made
HOST_NOISE = 0.25  # two processes of the same code differ by this much in a row
GPU_NOISE = 0.03
SMALLEST_ROW = 0.002  # of the step
FEWEST_TO_ANCHOR = 3


@dataclass
class Estimate:
    profile: Profile
    step_ms: float
    host: np.ndarray  # by node, less the profiler's cost
    corrected_ms: float = 0.0  # the profiled step, less the profiler's cost
    ms: np.ndarray = None  # type: ignore[assignment]  # by node, its part in the step

    @property
    def gpu_share(self) -> float:
        """Return the GPU's work as a share of the step, without waits, which profiling adds to."""
        return float(self.profile.work.sum()) / self.step_ms

    @property
    def sure_waiting(self) -> np.ndarray:
        """Return, by node, the waiting for other ranks that the profiler cannot have caused."""
        waiting, added = self.profile.waiting, max(self.profile.profiled_ms - self.step_ms, 0)
        return _at_most(waiting, min(waiting.sum() - added, self.step_ms * (1 - self.gpu_share)))

    @property
    def pace(self) -> Pace:
        """Return what would set the step's length if collectives took no time."""
        collectives = self.profile.exposed[self.profile.is_own].sum() + self.sure_waiting.sum()
        rest = max(self.step_ms - collectives, min(self.host.sum(), self.step_ms), 1e-9)
        share = self.profile.compute.sum() / rest
        return "gpu" if share >= GPU_PACES else "both" if share >= HOST_PACES else "host"

    @property
    def awaited(self) -> np.ndarray:
        """Return, by node, how long collectives block the host.

        Waiting for other ranks gets only the part of the step that the host's own work leaves.
        """
        profile, room = self.profile, self.step_ms - self._awaited_compute_ms
        own = _at_most(profile.awaited * profile.is_own, room)
        return own + _at_most(profile.awaited * ~profile.is_own, room - own.sum() - self.host.sum())

    @property
    def most_host_ms(self) -> float:
        return max(self.step_ms - self._awaited_compute_ms - float(self.awaited.sum()), 0.0)

    @property
    def _awaited_compute_ms(self) -> float:
        waited = self.profile.wait.sum() - self.profile.awaited.sum()
        return float(np.clip(waited, 0, self.profile.compute.sum()))


def estimate(
    a: Profile, b: Profile, sites: int, step_ms: tuple[float, float] | None
) -> tuple[Estimate, Estimate]:
    """Fit both profiles to their unprofiled step times, or without those take them as they are."""
    a_ms, b_ms = step_ms or (a.profiled_ms, b.profiled_ms)
    pair = Estimate(a, a_ms, a.host), Estimate(b, b_ms, b.host)
    if step_ms:
        _remove_profiler_cost(pair, sites)
    for side in pair:
        side.corrected_ms = float(side.host.sum() + side.profile.wait.sum())
    fast, slow = sorted(pair, key=lambda side: (side.step_ms, -side.gpu_share))
    if fast.pace == "host":
        _weigh_by_host(fast, slow, sites)
    else:
        _weigh_by_gpu(fast, slow, sites)
    return pair


def drift(a: Profile, b: Profile, a_ms: np.ndarray, b_ms: np.ndarray, sites: int) -> float:
    """Return B's time over A's at the sites whose calls are unchanged: the machine's own drift."""
    own_a, own_b = a.by_site(a_ms * ~a.is_part, sites), b.by_site(b_ms * ~b.is_part, sites)
    alike = unchanged(a, b, sites) & (own_a > own_a.sum() / 2000) & (own_b > own_b.sum() / 2000)
    if alike.sum() < FEWEST_TO_ANCHOR:
        return 1.0
    return float(np.exp(np.median(np.log(own_b[alike] / own_a[alike]))))


def unchanged(a: Profile, b: Profile, sites: int) -> np.ndarray:
    """Return, by site, whether both sides make the same number of calls there."""
    return np.isclose(a.by_site(a.calls.sum(1), sites), b.by_site(b.calls.sum(1), sites), rtol=0.02)


def _remove_profiler_cost(pair: tuple[Estimate, Estimate], sites: int) -> None:
    a, b = (side.profile for side in pair)
    measured = [trace.call_costs for trace in (*a.traces, *b.traces) if trace.call_costs]
    costs_us = USUAL_COSTS_US
    if measured:
        costs_us = np.mean([msgspec.structs.astuple(costs) for costs in measured], axis=0)
    slowdown = drift(a, b, a.host, b.host, sites) ** 0.5
    costs = [_cost_by_node(a, costs_us / slowdown), _cost_by_node(b, costs_us * slowdown)]
    # The profiler cannot have cost more than it added to the steps.
    added = sum(side.profile.profiled_ms - side.step_ms for side in pair)
    expected = sum(cost.sum() for cost in costs)
    factor = float(np.clip(added / expected, 0, 1)) if expected else 0.0
    for side, cost in zip(pair, costs, strict=True):
        side.host = np.maximum(side.host - factor * cost, LEAST_KEPT * side.host)


def _cost_by_node(profile: Profile, costs_us: np.ndarray) -> np.ndarray:
    """Half of a call's cost falls before its event starts or after it ends: on its caller."""
    on_caller = profile.entered * costs_us[0] / 2
    moved = np.bincount(profile.parent, on_caller, len(on_caller)) - on_caller
    return ((profile.calls * costs_us).sum(1) + moved) / 1000


def _weigh_by_host(fast: Estimate, slow: Estimate, sites: int) -> None:
    fast.ms = _scaled(fast.host, fast.most_host_ms)
    slow.ms = _scaled(slow.host, slow.most_host_ms)
    # What cannot be told from waiting counts as work only if the profile leaves time unexplained.
    is_short = slow.corrected_ms < (1 - GPU_NOISE) * slow.step_ms
    before, after = (
        one.work + one.waiting * one.is_untold * is_short for one in (fast.profile, slow.profile)
    )
    kernels = _clear_changes(fast, slow, before, after, GPU_NOISE, sites)
    share = after.sum() / slow.step_ms
    syncs = _new_syncs(fast, slow, sites)
    if share >= GPU_MATTERS and (kernels.sum() > 0 or syncs.sum() > 0):
        # The profiler hides waits by slowing the host, so let the unchanged sites set the scale.
        anchored = slow.ms.sum() / drift(fast.profile, slow.profile, fast.ms, slow.ms, sites)
        least = slow.step_ms * (1 - share)
        slow.ms = _scaled(slow.host, min(max(anchored, least), slow.most_host_ms))
    for side in (fast, slow):
        side.ms = side.ms + side.awaited
    _explain_rest(fast, slow, kernels, before, after, limit=1)
    _explain_rest(fast, slow, syncs, fast.profile.syncs, slow.profile.syncs, _lost_overlap(slow))


def _weigh_by_gpu(fast: Estimate, slow: Estimate, sites: int) -> None:
    for side in (fast, slow):
        side.ms = side.profile.work / max(side.gpu_share, 1) + side.sure_waiting
    slowdown = drift(fast.profile, slow.profile, fast.host, slow.host, sites)
    hosts = fast.host * slowdown**0.5, slow.host / slowdown**0.5
    _explain_rest(fast, slow, _clear_changes(fast, slow, *hosts, HOST_NOISE, sites), *hosts, 1)
    syncs = _new_syncs(fast, slow, sites)
    _explain_rest(fast, slow, syncs, fast.profile.syncs, slow.profile.syncs, _lost_overlap(slow))
    before, after = (side.profile.waiting - side.sure_waiting for side in (fast, slow))
    waiting = _clear_changes(fast, slow, before, after, HOST_NOISE, sites)
    _explain_rest(fast, slow, waiting, before, after, limit=1)


def _clear_changes(
    fast: Estimate, slow: Estimate, before: np.ndarray, after: np.ndarray, noise: float, sites: int
) -> np.ndarray:
    before, after = fast.profile.by_site(before, sites), slow.profile.by_site(after, sites)
    least = np.maximum(noise * np.maximum(before, after), SMALLEST_ROW * fast.step_ms)
    return np.where(abs(after - before) > least, after - before, 0.0)


def _new_syncs(fast: Estimate, slow: Estimate, sites: int) -> np.ndarray:
    """Return each site's share of the blame for the synchronisations that the slow side adds."""
    before = fast.profile.by_site(fast.profile.syncs, sites)
    after = slow.profile.by_site(slow.profile.syncs, sites)
    if after.sum() <= before.sum() + 1e-9:
        return np.zeros(sites)
    each = (slow.profile.by_site(slow.profile.wait, sites) + 1e-3 * after) / after.clip(min=1e-9)
    blame = (after - before).clip(min=0) * each
    return blame / blame.sum()


def _lost_overlap(slow: Estimate) -> float:
    """Return the most that synchronising can cost, which is all overlap of the host and the GPU."""
    return float(slow.profile.work.sum())


def _explain_rest(
    fast: Estimate,
    slow: Estimate,
    change: np.ndarray,
    before: np.ndarray,
    after: np.ndarray,
    limit: float,
) -> None:
    """Charge what is left of the gap to the changes by site, at most `limit` times over. Within
    a site it is spread like `before` or `after`."""
    if not change.sum():
        return
    left = (slow.step_ms - slow.ms.sum()) - (fast.step_ms - fast.ms.sum())
    charged = change * np.clip(left / change.sum(), 0, limit)
    for side, nodes, ms in ((slow, after, charged), (fast, before, -charged)):
        totals = side.profile.by_site(nodes, len(change))
        side.ms = side.ms + nodes * (ms.clip(min=0) / totals.clip(min=1e-12))[side.profile.site]


def _scaled(values: np.ndarray, total: float) -> np.ndarray:
    return values * (total / values.sum()) if values.sum() else values


def _at_most(values: np.ndarray, total: float) -> np.ndarray:
    return _scaled(values, max(min(total, values.sum()), 0))
