"""Is B slower than A? The unit is the process: steps of one process are not independent."""

import math
import warnings
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from statistics import fmean
from typing import Any, Literal

import numpy as np
from msgspec import Struct

from stepdiff.analyze.series import Series
from stepdiff.records.log import Floats
from stepdiff.records.run import Run

SAME_WITHIN = 0.02
SINGLE_RUN_BEYOND = 0.10
LONGEST_ROUND = timedelta(hours=12)

Steps = Sequence[float] | Floats  # one process's step times in ms
Verdict = Literal["slower", "faster", "same", "unsure"]
Method = Literal["paired", "welch", "single"]


class StepSummary(Struct, frozen=True):
    """Over the steps of all processes together."""

    median_ms: float
    mean_ms: float
    min_ms: float
    max_ms: float
    steps: int
    runs: int


class TimeDifference(Struct, frozen=True):
    a_ms: float  # the mean of the runs' medians
    b_ms: float
    interval_ms: tuple[float, float] | None  # 95%, of b - a
    verdict: Verdict
    change: float  # 0.1 is 10% slower
    method: Method
    runs_a: int
    runs_b: int

    @property
    def change_interval(self) -> tuple[float, float] | None:
        if self.interval_ms is None:
            return None
        return self.interval_ms[0] / self.a_ms, self.interval_ms[1] / self.a_ms


def summarize(runs: Sequence[Steps]) -> StepSummary:
    steps = np.concatenate([np.asarray(run, float) for run in runs])
    return StepSummary(
        float(np.median(steps)),
        float(steps.mean()),
        float(steps.min()),
        float(steps.max()),
        len(steps),
        len(runs),
    )


def paired_difference(a: Sequence[Steps], b: Sequence[Steps]) -> TimeDifference:
    """Student's t on the log of each round's ratio. a[i] and b[i] ran in round i."""
    a_ms, b_ms = _medians(a), _medians(b)
    ratios = [math.log(y / x) for x, y in zip(a_ms, b_ms, strict=True)]
    if len(ratios) == 1:
        return _single(a_ms, b_ms)
    from scipy.stats import ttest_1samp  # slow to import, and one run a side does not need it

    ends = _interval(lambda: ttest_1samp(ratios, 0), fmean(ratios))
    low, high = (fmean(a_ms) * math.expm1(min(end, 50)) for end in ends)
    return _with_interval(a_ms, b_ms, (low, high), math.expm1(fmean(ratios)), "paired")


def welch_difference(a: Sequence[Steps], b: Sequence[Steps]) -> TimeDifference:
    """Welch's t on the runs' medians."""
    a_ms, b_ms = _medians(a), _medians(b)
    if min(len(a), len(b)) == 1:
        return _single(a_ms, b_ms)
    from scipy.stats import ttest_ind

    gap = fmean(b_ms) - fmean(a_ms)
    interval = _interval(lambda: ttest_ind(b_ms, a_ms, equal_var=False), gap)
    return _with_interval(a_ms, b_ms, interval, gap / fmean(a_ms), "welch")


def time_difference(a: Sequence[Series], b: Sequence[Series]) -> TimeDifference | None:
    """Within rounds if the sides share any, else by Welch. None if a side has no step times."""
    a, b = timed(a), timed(b)
    if not a or not b:
        return None
    if rounds := shared_rounds(a, b):
        return paired_difference(
            [np.concatenate([series.step_ms for series in side]) for side, _ in rounds],
            [np.concatenate([series.step_ms for series in side]) for _, side in rounds],
        )
    return welch_difference([series.step_ms for series in a], [series.step_ms for series in b])


def timed(side: Sequence[Series]) -> list[Series]:
    """The runs that give step times. Start-up counts only if there is nothing else."""
    with_times = [series for series in side if len(series.step_ms)]
    return [series for series in with_times if not series.start_up_only] or with_times


def shared_rounds(
    a: Sequence[Series], b: Sequence[Series]
) -> list[tuple[list[Series], list[Series]]]:
    rounds: dict[tuple, tuple[list[Series], list[Series]]] = {}
    for index, side in enumerate((a, b)):
        for series in side:
            if run := series.run:
                key = (run.case, run.setting, run.world, run.hardware, str(run.round))
                rounds.setdefault(key, ([], []))[index].append(series)
    return [(x, y) for x, y in rounds.values() if x and y and _back_to_back(x[0].run, y[0].run)]


def _back_to_back(a: Run | None, b: Run | None) -> bool:
    """Two copies of a case can number their rounds alike."""
    assert a and b
    try:
        return abs(datetime.fromisoformat(a.date) - datetime.fromisoformat(b.date)) < LONGEST_ROUND
    except (ValueError, TypeError):
        return True


def _medians(runs: Sequence[Steps]) -> list[float]:
    return [float(np.median(run)) for run in runs]


def _interval(test: Callable[[], Any], estimate: float) -> tuple[float, float]:
    """95%. Runs that all take the same time give no spread, which scipy warns of."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        low, high = map(float, test().confidence_interval())
    return (low, high) if math.isfinite(low) else (estimate, estimate)


def _single(a_ms: list[float], b_ms: list[float]) -> TimeDifference:
    a, b = fmean(a_ms), fmean(b_ms)
    change = (b - a) / a
    verdict: Verdict = "unsure"
    if abs(change) > SINGLE_RUN_BEYOND:
        verdict = "slower" if change > 0 else "faster"
    return TimeDifference(a, b, None, verdict, change, "single", len(a_ms), len(b_ms))


def _with_interval(
    a_ms: list[float],
    b_ms: list[float],
    interval: tuple[float, float],
    change: float,
    method: Method,
) -> TimeDifference:
    a, (low, high) = fmean(a_ms), interval
    verdict: Verdict = "unsure"
    if max(abs(low), abs(high)) <= SAME_WITHIN * a:
        verdict = "same"
    elif low > 0 or high < 0:
        verdict = "slower" if low > 0 else "faster"
    return TimeDifference(a, fmean(b_ms), interval, verdict, change, method, len(a_ms), len(b_ms))
