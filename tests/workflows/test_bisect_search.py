"""The search, with a plain function in place of the runs."""

import math
import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepdiff.analyze.memory.difference import MemoryDifference
from stepdiff.analyze.time.difference import paired_difference
from stepdiff.measure.sources.history import Revision
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.bisection import Version
from stepdiff.records.errors import InputError
from stepdiff.search.commits.boundary import (
    MOST_TRIES_AMONG_SKIPPED,
    failure_kind,
    find_boundary,
    is_decided,
    nearer_end,
    time_until_decided,
)
from stepdiff.search.commits.trials import MemoryTrials, TimeTrials


def search(count, culprit, broken=(), first=0):
    tried = []

    def side_of(index):
        tried.append(index)
        return "skipped" if index in broken else "bad" if index >= culprit else "good"

    boundary = find_boundary(count, side_of, first)
    assert len(set(tried)) == len(tried) and not {0, count - 1} & set(tried)
    return boundary, tried


@pytest.mark.parametrize("count", [2, 3, 4, 17, 100])
def test_every_culprit_is_found_in_the_fewest_tries(count):
    for culprit in range(1, count):
        boundary, tried = search(count, culprit)
        assert boundary == (culprit - 1, culprit)
        assert len(tried) <= math.ceil(math.log2(count - 1))


def test_the_merge_base_is_tried_first():
    boundary, tried = search(100, 70, first=10)
    assert (boundary, tried[0]) == ((69, 70), 10)


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 39), st.sets(st.integers(1, 38), max_size=MOST_TRIES_AMONG_SKIPPED))
def test_the_answer_is_as_narrow_as_the_broken_versions_allow(culprit, broken):
    (good, bad), _ = search(40, culprit, broken)
    assert good == max(set(range(culprit)) - broken)
    assert bad == min(set(range(culprit, 40)) - broken)


def test_a_long_broken_stretch_is_not_tried_one_by_one():
    boundary, tried = search(2000, 1000, broken=range(400, 1500))
    assert boundary == (399, 1500)
    assert len(tried) < 35


def test_a_culprit_beside_a_long_broken_stretch_is_found():
    assert search(2000, 1501, broken=range(400, 1500))[0] == (1500, 1501)


def test_a_fall_is_judged_like_a_rise():
    assert [nearer_end(change, 0.4) for change in (-0.3, 0.1, 0.3, 0.9)] == ["good"] * 2 + [
        "bad"
    ] * 2
    assert [nearer_end(change, -0.4) for change in (0.3, -0.1, -0.3)] == ["good", "good", "bad"]


ENDS = paired_difference([[100]] * 3, [[110]] * 3)


def noisy_machine(change, noise, seed):
    """Each round has a pace of its own, and each process some noise on top."""
    generator, a, b = random.Random(seed), [], []

    def timed_for(rounds):
        while len(a) < rounds:
            pace = 100 * generator.uniform(1, 2)
            a.append([pace * generator.lognormvariate(0, noise)])
            b.append([pace * (1 + change) * generator.lognormvariate(0, noise)])
        return paired_difference(a, b)

    return timed_for


def test_noisy_timings_take_more_rounds_and_still_land_on_the_right_side():
    def outcomes(noise):
        for seed in range(100):
            change = 0.1 * (seed % 2)
            found = time_until_decided(noisy_machine(change, noise, seed), ENDS, 10)
            yield found.runs_b, nearer_end(found.change, 0.1) == ("bad" if change else "good")

    quiet_rounds, quiet_right = zip(*outcomes(0.001), strict=True)
    noisy_rounds, noisy_right = zip(*outcomes(0.03), strict=True)
    assert set(quiet_rounds) == {2} and all(quiet_right)
    assert sum(noisy_rounds) > 400 and sum(noisy_right) >= 98


def test_the_rounds_are_bounded():
    found = time_until_decided(noisy_machine(0.05, 0.05, seed=1), ENDS, 4)
    assert found.runs_b == 4 and not is_decided(found, ENDS)


def test_equal_ends_are_seldom_taken_for_a_change():
    ends = [time_until_decided(noisy_machine(0, 0.03, seed), None, 10) for seed in range(200)]
    assert sum(found.verdict in ("slower", "faster") for found in ends) <= 16


def test_seldom_slow_steps_are_followed_by_the_mean():
    steady, stalling = [100] * 20, [100, 100, 100, 100, 300] * 4
    steps = [steady, steady, stalling, stalling]
    points = [Revision(MEGATRON, at, Version(str(at))) for at in range(len(steps))]

    def compare(a, b, rounds):
        sides = ([steps[point.requested]] * rounds for point in (a, b))
        return SimpleNamespace(time=SimpleNamespace(difference=paired_difference(*sides)))

    run = SimpleNamespace(run=SimpleNamespace(status="ok", error="", patches=[]))
    versions = SimpleNamespace(
        overlay=lambda point: None, run=lambda *_: run, runs=lambda *_: None, compare=compare
    )
    trials = TimeTrials(versions, points[0], points[-1], rounds=10)
    assert [trials.side_of(point) for point in points[1:-1]] == ["good", "bad"]
    assert trials.made[points[2]].change == pytest.approx(0.4) and versions.long_profiles


def test_a_failure_is_known_by_its_words_and_not_its_numbers():
    kind = failure_kind("crashed", "ValueError: 12 bytes at 0x7fa0")
    assert kind == failure_kind("crashed", "ValueError: 4096 bytes at 0x55be")
    assert kind != failure_kind("crashed", "ImportError: no module")
    assert failure_kind("out of memory", "2 GiB") == failure_kind("out of memory", "5 MiB")


def memory_trials(*outcomes):
    """An outcome is a version's peak, or how its run failed. The first and last are the ends."""
    points = [Revision(MEGATRON, outcome, Version(str(at))) for at, outcome in enumerate(outcomes)]

    def run(point, purpose):
        status = point.requested if isinstance(point.requested, str) else "ok"
        return SimpleNamespace(run=SimpleNamespace(status=status, error="", patches=[]))

    def compare(a, b, purpose):
        difference = MemoryDifference(a.requested, b.requested)
        return SimpleNamespace(memory=SimpleNamespace(difference=difference))

    versions = SimpleNamespace(overlay=lambda point: None, run=run, compare=compare)
    trials = MemoryTrials(versions, points[0], points[-1], rounds=10)
    return [trials.side_of(point) for point in points[1:-1]]


def test_out_of_memory_counts_as_the_larger_end():
    assert memory_trials(100, "out of memory", "crashed", 200) == ["bad", "skipped"]
    assert memory_trials(200, "out of memory", "crashed", 100) == ["good", "skipped"]


def test_ends_need_to_run_and_to_differ_by_half_a_percent():
    assert memory_trials(1000, 1002, 1004, 1006) == ["good", "bad"]
    with pytest.raises(InputError, match=r"differs by 0\.4% between the ends"):
        memory_trials(1000, 1004)
    with pytest.raises(InputError, match=r"--bad 1 does not run \(crashed\).*--on status"):
        memory_trials(1000, "crashed")
