"""Is B slower than A? The unit is the process: steps of one process are not independent."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from statistics import fmean, median, stdev
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from stepdiff.analyze.metric import Direction, Interval, direction_of
from stepdiff.analyze.sequential import RISK, risk_of_look
from stepdiff.analyze.sides.series import Series
from stepdiff.records.recordings.log import Floats
from stepdiff.records.run import Run

SAME_WITHIN = 0.02
SINGLE_RUN_BEYOND = 0.10
MOST_WARM_UP_STEPS = 3  # these follow step 1, which is never timed
LONGEST_ROUND = timedelta(hours=12)
RISK_FOR_SLOW_STEPS = 0.2  # a share of the risk, as slow steps are one more chance of a false alarm

Steps = Sequence[float] | Floats  # one process's step times in ms
Verdict = Literal["slower", "faster", "same", "unsure"]
Method = Literal["paired", "welch", "single"]

VERDICTS: dict[Direction, Verdict] = {
    "up": "slower",
    "down": "faster",
    "none": "same",
    "unsure": "unsure",
}


class StepSummary(Struct, frozen=True):
    """Figures of the steps of all processes together."""

    median_ms: float
    mean_ms: float
    min_ms: float
    max_ms: float
    steps: int
    runs: int


class Gap(NamedTuple):
    """The difference between the sides' medians, or between their means."""

    a_ms: float
    b_ms: float
    interval_ms: Interval | None  # 95%, of b - a
    change: float  # 0.1 is 10% slower

    @property
    def change_interval(self) -> Interval | None:
        if self.interval_ms is None:
            return None
        return self.interval_ms[0] / self.a_ms, self.interval_ms[1] / self.a_ms

    @property
    def bounds(self) -> Interval:
        """Return the change's interval, or for a single run a margin that stands in for it."""
        single = self.change - SINGLE_RUN_BEYOND, self.change + SINGLE_RUN_BEYOND
        return self.change_interval or single

    @property
    def verdict(self) -> Verdict:
        return VERDICTS[direction_of(self.bounds, SAME_WITHIN)]


class TimeDifference(Struct, frozen=True):
    a_ms: float  # the mean of the runs' medians
    b_ms: float
    interval_ms: Interval | None
    verdict: Verdict
    change: float
    method: Method
    runs_a: int
    runs_b: int
    mean_a_ms: float  # the mean of the runs' means
    mean_b_ms: float
    mean_interval_ms: Interval | None
    mean_change: float
    decided_by: Literal["median", "mean"]
    settled_means: Gap  # without the slow steps that open a run

    @property
    def medians(self) -> Gap:
        return Gap(self.a_ms, self.b_ms, self.interval_ms, self.change)

    @property
    def means(self) -> Gap:
        return Gap(self.mean_a_ms, self.mean_b_ms, self.mean_interval_ms, self.mean_change)

    def steady(self, by_mean: bool) -> Gap:
        """Return the gap that a verdict rests on, which leaves warm-up out."""
        return self.settled_means if by_mean else self.medians

    @property
    def deciding(self) -> Gap:
        return self.means if self.decided_by == "mean" else self.medians

    @property
    def change_interval(self) -> Interval | None:
        return self.medians.change_interval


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


def paired_difference(
    a: Sequence[Steps], b: Sequence[Steps], open_ended: bool = False
) -> TimeDifference:
    """Apply Student's t to the log of each round's ratio. a[i] and b[i] ran in round i.

    `open_ended` says that rounds were to go on until a verdict, which widens the interval.
    """
    risk = risk_of_look(len(a)) if open_ended else RISK

    def gap(a_ms: list[float], b_ms: list[float], share: float) -> Gap:
        ratios = [math.log(y / x) for x, y in zip(a_ms, b_ms, strict=True)]
        ends = _interval(fmean(ratios), _squared_error(ratios), len(ratios) - 1, share * risk)
        low, high = (fmean(a_ms) * math.expm1(min(end, 50)) for end in ends)
        return Gap(fmean(a_ms), fmean(b_ms), (low, high), math.expm1(fmean(ratios)))

    return _difference(a, b, gap, "paired")


def welch_difference(a: Sequence[Steps], b: Sequence[Steps]) -> TimeDifference:
    def gap(a_ms: list[float], b_ms: list[float], share: float) -> Gap:
        x, y = _squared_error(a_ms), _squared_error(b_ms)
        freedom = (x + y) ** 2 / (x**2 / (len(a) - 1) + y**2 / (len(b) - 1)) if x + y else 1
        interval = _interval(fmean(b_ms) - fmean(a_ms), x + y, freedom, share * RISK)
        return _without_interval(a_ms, b_ms)._replace(interval_ms=interval)

    return _difference(a, b, gap, "welch")


def time_difference(a: Sequence[Series], b: Sequence[Series]) -> TimeDifference | None:
    """Compare within rounds if the sides share any, else by Welch's t. Both need step times."""
    a, b = timed(a), timed(b)
    if not a or not b:
        return None
    if rounds := shared_rounds(a, b):
        return paired_difference(
            [np.concatenate([series.step_ms for series in side]) for side, _ in rounds],
            [np.concatenate([series.step_ms for series in side]) for _, side in rounds],
            all(any(series.run and series.run.open_ended for series in side) for side in (a, b)),
        )
    return welch_difference([series.step_ms for series in a], [series.step_ms for series in b])


def timed(side: Sequence[Series]) -> list[Series]:
    """Return the runs that give step times. Start-up counts only if there is nothing else."""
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
    """Return whether two runs are close in time. Two copies of a case can number rounds alike."""
    assert a and b
    try:
        return abs(datetime.fromisoformat(a.date) - datetime.fromisoformat(b.date)) < LONGEST_ROUND
    except (ValueError, TypeError):
        return True


def _difference(
    a: Sequence[Steps],
    b: Sequence[Steps],
    gap: Callable[[list[float], list[float], float], Gap],  # at that share of the risk
    method: Method,
) -> TimeDifference:
    """The median decides, unless the slow steps clearly tell something else."""
    if min(len(a), len(b)) == 1:
        gap, method = _without_interval, "single"

    # With one run, one slow step may be anything: a checkpoint, or a busy disk.
    sides = [[_Figures.of(run, method == "single") for run in side] for side in (a, b)]

    def of_runs(figure: str) -> tuple[list[float], list[float]]:
        x, y = ([getattr(run, figure) for run in side] for side in sides)
        return x, y

    medians, means = gap(*of_runs("median"), 1), gap(*of_runs("mean"), 1)
    drags = of_runs("drag")
    drag, settled = gap(*drags, RISK_FOR_SLOW_STEPS), gap(*of_runs("settled_mean"), 1)
    by_mean = settled.verdict
    usual_drag = median(drags[1]) / median(drags[0]) - 1  # one stalled run does not move it
    verdict, is_by_mean = medians.verdict, False
    if abs(usual_drag) > max(SAME_WITHIN, abs(medians.change) if by_mean == verdict else 0):
        if drag.verdict in ("slower", "faster") and by_mean != "unsure":
            verdict, is_by_mean = by_mean, True
        elif verdict == "same" and by_mean != "same":
            verdict, is_by_mean = "unsure", True
    return TimeDifference(
        a_ms=medians.a_ms,
        b_ms=medians.b_ms,
        interval_ms=medians.interval_ms,
        verdict=verdict,
        change=medians.change,
        method=method,
        runs_a=len(a),
        runs_b=len(b),
        mean_a_ms=means.a_ms,
        mean_b_ms=means.b_ms,
        mean_interval_ms=means.interval_ms,
        mean_change=means.change,
        decided_by="mean" if is_by_mean else "median",
        settled_means=settled,
    )


class _Figures(NamedTuple):
    """The step times of one process, summed up."""

    median: float
    mean: float
    settled_mean: float

    @classmethod
    def of(cls, run: Steps, but_the_slowest: bool) -> "_Figures":
        steps = np.asarray(run, float)
        typical = float(np.median(steps))
        settled = _settled_mean(steps, typical, but_the_slowest)
        return cls(typical, float(steps.mean()), float(settled))

    @property
    def drag(self) -> float:
        return self.settled_mean / self.median


def _settled_mean(steps: np.ndarray, typical: float, but_the_slowest: bool) -> float:
    """Return the mean without the slow steps that open a run, which compile or capture once."""
    opening = steps[:MOST_WARM_UP_STEPS][: len(steps) // 4]
    slow = np.flatnonzero(opening > (1 + SINGLE_RUN_BEYOND) * typical)
    steps = steps[slow[-1] + 1 :] if len(slow) else steps
    if but_the_slowest and len(steps) > 1:
        return (steps.sum() - steps.max()) / (len(steps) - 1)
    return steps.mean()


def _without_interval(a_ms: list[float], b_ms: list[float], _: float = 1) -> Gap:
    a, b = fmean(a_ms), fmean(b_ms)
    return Gap(a, b, None, (b - a) / a)


def _squared_error(values: list[float]) -> float:
    return stdev(values) ** 2 / len(values)


def _interval(estimate: float, squared_error: float, freedom: float, risk: float) -> Interval:
    # scipy.stats has these tests whole, but its import would add half a second to every `compare`.
    from scipy.special import stdtrit

    margin = float(stdtrit(freedom, 1 - risk / 2)) * math.sqrt(squared_error)
    return estimate - margin, estimate + margin
