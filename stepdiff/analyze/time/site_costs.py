"""Tests each site's time against the code that did not change.

A site's cost is its change once the machine's drift is divided out. The drift is the median ratio
of B to A over the sites whose calls agree. The cost's error is relative, and has three parts: how
far unchanged sites scatter between the processes, how far this site scatters over the profiled
steps, and the drift itself, which a sleep or a large kernel does not follow. Bonferroni's
correction makes the intervals hold for all rows at once. A trace of one step gives no interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from stepdiff.analyze.time.profiler_correction import (
    FEWEST_TO_ANCHOR,
    GPU_NOISE,
    HOST_NOISE,
    SMALLEST_ROW,
    Estimate,
    drift,
    unchanged,
)

# The risk that any row of a ledger is wrongly called changed, if errors were normal. Their tails
# are heavier, so it is set well under the 5% that the intervals promise.
RISK = 0.005
TAIL = 0.9  # the scatter is read off this quantile, as the tail is what raises false alarms
USUAL_WEIGHT = 2  # the usual scatter counts as much as this many sites


@dataclass(frozen=True)
class SiteCosts:
    """Each array has one entry for each site. Times are scaled to the speed of A's process."""

    before: np.ndarray
    change: np.ndarray
    below: np.ndarray  # how much less the change may be
    above: np.ndarray
    is_clear: np.ndarray
    has_repeats: bool

    def interval(self, site: int, delta: float) -> tuple[float, float] | None:
        """Return an interval that also holds `delta`, the same change scaled to the step time."""
        low, high = sorted((delta, float(self.change[site])))
        ends = low - float(self.below[site]), high + float(self.above[site])
        return ends if self.has_repeats else None


def site_costs(
    a: Estimate,
    b: Estimate,
    before: np.ndarray,
    twins: Sequence[tuple[Estimate, Estimate]],
    by_mean: bool,
) -> SiteCosts:
    """Test each site's change. `before` is A's time by site, and `twins` pair A with a control."""
    sites = len(before)
    by_host = min((a, b), key=lambda side: side.step_ms).pace == "host"
    after = _against_unchanged(a, b, sites)
    smallest = SMALLEST_ROW * min(a.step_ms, b.step_ms)
    tested = max(int((np.maximum(before, after) > smallest).sum()), 1)
    reach = NormalDist().inv_cdf(1 - RISK / 2 / tested)

    ratios = [_log_ratios(*pair, sites, smallest) for pair in ((a, b), *twins)]
    usual = (HOST_NOISE if by_host else GPU_NOISE) / reach
    variance = np.full(sites, _scatter(np.concatenate(ratios), usual) ** 2)
    for again in ratios[1:]:  # this very site, between two processes of one code
        variance = np.fmax(variance, again**2 / 3)
    steps = [_variance_over_steps(side, sites, by_mean) for side in (a, b)]
    if by_host:
        variance += sum(one for one in steps if one is not None)
        # A busy machine does not slow all code alike: a sleep, say, not at all.
        slowdown = drift(a.profile, b.profile, a.profile.host, b.profile.host, sites)
        variance += (np.log(slowdown) / reach) ** 2

    # Errors are relative, and each side has half of them. So new work is never taken for noise.
    factor = np.exp(reach * np.sqrt(variance / 2))
    below = np.hypot(after - after / factor, before * factor - before)
    above = np.hypot(after * factor - after, before - before / factor)
    if by_host and not by_mean:
        # A wait for a core is no share of a site's time, and may hit a small one in most steps.
        alike = unchanged(a.profile, b.profile, sites)
        below = np.hypot(below, alike * after * _over_fastest_step(b, sites))
        above = np.hypot(above, alike * before * _over_fastest_step(a, sites))
    change = after - before
    is_clear = (abs(change) > smallest) & (abs(change) > np.where(change > 0, below, above))
    return SiteCosts(before, change, below, above, is_clear, all(s is not None for s in steps))


def _against_unchanged(a: Estimate, b: Estimate, sites: int) -> np.ndarray:
    """Return B's time by site, as it would have been in A's process."""
    return b.profile.by_site(b.ms, sites) / drift(a.profile, b.profile, a.ms, b.ms, sites)


def _log_ratios(a: Estimate, b: Estimate, sites: int, smallest: float) -> np.ndarray:
    """Return log(B / A) by site, or NaN if the site's calls changed or it is too small to time."""
    before, after = a.profile.by_site(a.ms, sites), _against_unchanged(a, b, sites)
    usable = unchanged(a.profile, b.profile, sites) & (np.minimum(before, after) > smallest)
    return np.log(np.divide(after, before, out=np.full(sites, np.nan), where=usable))


def _scatter(ratios: np.ndarray, usual: float) -> float:
    """Estimate how far a site's time varies between processes, ignoring the largest outlier."""
    ratios = abs(ratios[~np.isnan(ratios)])
    if len(ratios) < FEWEST_TO_ANCHOR:
        return usual
    seen = np.quantile(ratios, TAIL, method="lower") / NormalDist().inv_cdf((1 + TAIL) / 2)
    return float(np.average([seen**2, usual**2], weights=[len(ratios), USUAL_WEIGHT]) ** 0.5)


def _variance_over_steps(side: Estimate, sites: int, by_mean: bool) -> np.ndarray | None:
    """Return the variance of each site's relative error, from its steps.

    A disturbance only ever adds time, so only the steps faster than the typical one are used.
    """
    variances = []
    for steps in side.profile.steps_by_site(sites):
        usual = np.median(steps, axis=0)
        timed = usual > usual.sum() * SMALLEST_ROW
        if timed.sum() >= FEWEST_TO_ANCHOR:
            steps = steps / np.median(steps[:, timed] / usual[timed], axis=1)[:, None].clip(0.1)
        counted = steps.mean(axis=0) if by_mean else np.median(steps, axis=0)
        short = (1 - steps / counted.clip(min=1)).clip(min=0) * (counted > 0)
        variances.append(2 * (short**2).mean(axis=0) / len(steps))
    return np.mean(variances, axis=0) / len(variances) if variances else None


def _over_fastest_step(side: Estimate, sites: int) -> np.ndarray:
    """Return, by site, how much shorter its fastest step is than its typical one, as a share."""
    shares = [
        1 - steps.min(axis=0).clip(min=1) / np.median(steps, axis=0).clip(min=1)
        for steps in side.profile.steps_by_site(sites)
    ]
    return np.mean(shares, axis=0) if shares else np.zeros(sites)
