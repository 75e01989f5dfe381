import random

import pytest
from logs import BEGINS, iteration_line, training_log, write
from scipy import stats

from stepdiff.analyze.accuracy.difference import deviation
from stepdiff.analyze.sides.series import log_series
from stepdiff.analyze.time.difference import paired_difference, summarize, welch_difference
from stepdiff.read.log import scan_log


@pytest.fixture
def series(tmp_path):
    return lambda text: log_series(scan_log(write(tmp_path / "train.log", text)))


def runs(*medians):
    return [[ms - 1, ms, ms + 50] for ms in medians]


def test_start_up_is_left_out_after_each_start(series):
    resumed = BEGINS + iteration_line(5, 4000) + iteration_line(6, 100)
    assert series(training_log(steps=4) + resumed).timed_iteration.tolist() == [2, 3, 4, 6]


def test_an_excerpt_keeps_its_first_line(series):
    assert series(iteration_line(40, 101) + iteration_line(50, 99)).step_ms.tolist() == [101, 99]
    assert series(iteration_line(10, 150) + iteration_line(20, 99)).step_ms.tolist() == [99]
    assert not series(iteration_line(40)).start_up_only
    assert series(iteration_line(1)).start_up_only


def test_a_second_line_that_averages_in_start_up_is_restored(series):
    plain, averaged = series(training_log()), series(training_log(averaged=True))
    assert (plain.restored, averaged.restored) == ([], [2])
    assert averaged.step_ms == pytest.approx(plain.step_ms, abs=0.2)
    assert deviation(plain, averaged).max_loss_deviation < 1e-5


def test_without_a_clock_the_later_steps_tell_an_averaged_line(series):
    def restored(*times):
        return series("".join(map(iteration_line, range(1, 9), times))).restored

    assert restored(5000, 2550, 100, 100) == [2]
    assert restored(5000, 4000, 100, 100) == []  # a second step that compiles
    assert restored(130, 115, 100, 100) == []


def test_the_clock_tells_a_slow_second_step_from_an_averaged_one(series):
    stamps = ["00.000001", "02.550001", "02.650001", "02.750001"]
    lines = [
        iteration_line(n + 1, ms, stamp=f"2026-05-08 16:41:{stamps[n]}")
        for n, ms in enumerate([5000, 2550, 100, 100])
    ]
    assert series("".join(lines)).step_ms.tolist() == [2550, 100, 100]


def test_welch_agrees_with_scipy():
    a, b = [100, 103, 98], [110, 118, 105, 111]
    expected = stats.ttest_ind(b, a, equal_var=False).confidence_interval()
    assert welch_difference(runs(*a), runs(*b)).interval_ms == pytest.approx(tuple(expected))


def test_rounds_cancel_a_drift_of_the_machine():
    a, b = runs(100, 150, 200), runs(105, 157.6, 209.9)
    paired = paired_difference(a, b)
    assert (paired.verdict, welch_difference(a, b).verdict) == ("slower", "unsure")
    assert paired.change == pytest.approx(0.05, abs=1e-3)


@pytest.mark.parametrize(
    ("a", "b", "verdict"),
    [
        ([100, 100.1, 99.9], [101, 101.1, 100.9], "same"),  # though the interval excludes 0
        ([100, 100], [100, 100], "same"),
        ([100, 100.1, 99.9], [97, 97.1, 96.9], "faster"),
        ([100], [109], "unsure"),
        ([100], [111, 112], "slower"),
        ([100, 101], [89], "faster"),
    ],
)
def test_verdicts(a, b, verdict):
    difference = welch_difference(runs(*a), runs(*b))
    assert difference.verdict == verdict
    assert (difference.interval_ms is None) == (1 in (len(a), len(b)))


@pytest.mark.parametrize("difference", [paired_difference, welch_difference])
def test_a_against_a_raises_false_alarms_at_the_promised_rate(difference):
    noise = random.Random(0)

    def alarm():
        a, b = ([[noise.gauss(100, 5)] for _ in range(5)] for _ in "ab")
        return difference(a, b).verdict in ("slower", "faster")

    assert 0.03 < sum(alarm() for _ in range(1000)) / 1000 < 0.07


def test_summary():
    summary = summarize([[1, 2], [3, 10]])
    assert (summary.median_ms, summary.mean_ms, summary.min_ms, summary.max_ms) == (2.5, 4, 1, 10)


def test_deviation_is_relative_to_the_reference(series):
    def log(*losses, norm=2.0, every=1):
        lines = (iteration_line((n + 1) * every, loss=x, norm=norm) for n, x in enumerate(losses))
        return series("".join(lines))

    found = deviation(log(10, 10, 10, 10), log(10, 10.001, 11, norm=2.1))
    assert found.max_loss_deviation == pytest.approx(0.1)
    assert found.max_grad_norm_deviation == pytest.approx(0.05)
    assert (found.first_divergence, found.iterations) == (3, 3)
    assert deviation(log(10, 10), log(10, None)).first_divergence == 2
    assert deviation(log(9, 8, 7, 6), log(8.5, 6.5, 5, every=2)).max_loss_deviation is None
