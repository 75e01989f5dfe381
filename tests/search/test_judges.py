"""Trials are judged by the metric that tells the ends apart, and timed by the sequential test."""

from types import SimpleNamespace

import pytest
from lab import SLOW_SITE, Lab

from stepdiff.records.run import Rank, Status, load_run, load_runs
from stepdiff.search.edits.model import A, B
from stepdiff.search.judges.judge import failure_kind
from stepdiff.search.judges.time import (
    checked_on_the_clock,
    clock_judge,
    profile_judge,
    timed_until_decided,
)
from stepdiff.search.suspects.clues import clues_in

STEADY, STALLING = [100] * 20, [100, 100, 100, 100, 300] * 4


def steps(step_ms):
    return f"def step_ms():\n    return {step_ms}\n"


@pytest.mark.parametrize(
    ("old", "new", "change"),
    [([300] * 20, STEADY, -2 / 3), (STEADY, STALLING, 0.4)],
    ids=["a fall", "seldom slow steps"],
)
def test_time_is_bisected_with_intervals_that_allow_for_repeated_looks(played, old, new, change):
    played.commit(steps(old))
    culprit = played.commit(steps(new))
    played.commit(other="")
    found = played.bisect("--on", "time")
    assert found["after"]["version"]["commit"] == culprit
    assert found["change"] == pytest.approx(change, abs=0.03)
    bad_end = found["trials"][1]["version"]["name"]
    assert {run.open_ended for run in played.runs if run.arm.endswith(bad_end)} == {True}


def test_a_slowdown_without_profiles_is_found_and_proved_on_the_clock(played):
    played.commit(steps(STEADY) + "N = 0\n")
    played.commit(steps(STALLING) + "N = 1\n")
    found = played.explain("--on", "time")
    assert found["confirmed"] and found["sites"] == ["megatron/core/__init__.py:step_ms"]
    assert (found["closes"], found["undone"]["rounds"]) == (pytest.approx(1), 5)


@pytest.mark.parametrize(
    ("old", "new", "is_worse"),
    [
        ("0", "10**6 * step", True),
        ("0", "10**6 * min(step, 4)", False),
        ("0", "512 * step", False),
        ("10**6 * step", "step * 10**6", False),
    ],
    ids=["slow", "a cache that fills", "a scalar", "both leak"],
)
def test_whole_runs_decide_a_slow_leak(played, old, new, is_worse):
    for held in (old, new):
        played.commit(f"def held(step):\n    return {held}\n")
    found = played.explain()
    assert found["worse"] is found["confirmed"] is is_worse


def test_running_out_of_memory_counts_as_the_larger_end(played):
    played.commit("def extra():\n    return 0\n")
    error = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
    culprit = played.commit(f"raise SystemExit({error!r})\n")
    played.commit("def extra():\n    return 50\n")
    after = played.bisect()["after"]
    assert (after["version"]["commit"], after["status"]) == (culprit, "out of memory")


def test_an_end_has_to_run(played):
    played.commit("")
    played.commit("assert False\n")
    error = played.say("bisect", "--good", "old", "--bad", "main", status=2)
    assert "does not run (crashed" in error and "--on status" in error


def test_a_failure_is_known_by_its_words_and_not_its_numbers():
    def kind(error, status=Status.CRASHED):
        return failure_kind(SimpleNamespace(status=status, error=error, patches=[]))

    assert kind("ValueError: 12 bytes at 0x7fa0") == kind("ValueError: 4096 bytes at 0x55be")
    assert kind("ValueError: 12 bytes") != kind("ImportError: no module")
    assert kind("2 GiB", Status.OUT_OF_MEMORY) == kind("5 MiB", Status.OUT_OF_MEMORY)


class Clock:
    """Stands in for a TrialRunner. `step_ms(arm, round, in_turns)` gives each made-up timing."""

    has_room_for_two, width = True, 2

    def __init__(self, lab, step_ms):
        self.lab, self.step_ms, self.made, self.asked_to_go_on = lab, step_ms, {}, False
        self.case = lab.findings().case
        self.ends = self.case.baseline, self.case.candidate

    def timed(self, a, b, rounds, open_ended, in_turns):
        made = self.made.setdefault((a.name, b.name, in_turns), [])
        for number in range(len(made), rounds):
            name = f"round {self.lab.made}"
            made.append([self._run(arm, number, in_turns, name, open_ended) for arm in (a, b)])
        return [list(side) for side in zip(*made, strict=True)]

    def timed_by_the_case(self, arms, minutes, remeasure):
        self.asked_to_go_on |= minutes > 1
        return self.timed(*arms, 5, True, False)

    def once(self, arms, purpose, is_long=False):
        stored = load_runs(self.lab.project.data / "toy")
        profiles = {one.run.arm: one for one in stored if one.run.purpose == purpose}
        return [
            profiles[name] for arm in arms if (name := arm.name.removesuffix("-lines")) in profiles
        ]

    def _run(self, arm, number, in_turns, name, open_ended):
        ms = self.step_ms(arm.name, number, in_turns)
        ranks = [Rank(0, 0, [ms] * 5)]
        return load_run(
            self.lab.add(arm.name, "timing", per_rank=ranks, round=name, open_ended=open_ended)
        )


def clock_of(tmp_path, usual, in_turns=None):
    """Each arm's step times repeat in this order. `in_turns` has those of interleaved rounds."""

    def step_ms(arm, number, is_in_turns):
        own = (usual | (in_turns or {}) if is_in_turns else usual)[arm]
        return own[number % len(own)]

    return Clock(Lab(tmp_path), step_ms)


def judge_of(clock):
    return clock_judge(clock, clock.ends, timed_until_decided(clock, clock.ends, 5))


@pytest.mark.parametrize(
    ("undone", "outcome", "rounds", "is_settled"),
    [
        ([100], "shown", 5, True),
        ([116], "not shown", 5, True),
        ([115, 125], "not shown", range(6, 30), True),
        ([80, 150], "not shown", 30, False),
    ],
    ids=["closed", "a sliver", "ruled out", "noise"],
)
def test_the_clock_confirms_only_a_clear_quarter(tmp_path, undone, outcome, rounds, is_settled):
    clock = clock_of(tmp_path, {"old": [100], "new": [120], "fixed": undone})
    tested = judge_of(clock).prove(clock.case.arms["fixed"], B)
    assert (tested.proof.outcome, tested.is_settled) == (outcome, is_settled)
    assert tested.proof.rounds in (rounds if isinstance(rounds, range) else [rounds])


def test_a_noisy_clock_does_not_contradict_an_addition(tmp_path):
    clock = clock_of(tmp_path, {"old": [100], "new": [120], "fixed": [70, 140], "rival": [100]})
    noisy, idle = (judge_of(clock).prove(clock.case.arms[name], A) for name in ("fixed", "rival"))
    assert noisy.most > 0.25 > idle.most


@pytest.mark.parametrize(("step_by_step", "in_turns"), [(110, True), (100, False)])
def test_an_unsure_clock_takes_only_slower_from_turns(tmp_path, step_by_step, in_turns):
    """Turns hide work in other threads, so they cannot clear a candidate."""
    clock = clock_of(tmp_path, {"old": [100], "new": [80, 150]}, {"new": [step_by_step]})
    judge = checked_on_the_clock(clock, clock.ends, 5, False)
    assert (judge.in_turns, clock.asked_to_go_on) == (in_turns, not in_turns)
    assert judge.worse is (in_turns or None)


def test_profiles_judge_the_trials_and_the_proof_takes_turns(tmp_path):
    clock = clock_of(tmp_path, {"old": [100], "new": [120], "fixed": [80, 150]}, {"fixed": [100]})
    clock.lab.slow({"old": 0, "new": 1000, "fixed": 0, "rival": 500})
    judge = profile_judge(checked_on_the_clock(clock, clock.ends, 5, False))
    assert SLOW_SITE in clues_in("time", *judge.ledger_of()).places
    arms = [clock.case.arms[name] for name in ("fixed", "rival", "new")]
    assert [one.share for one in judge.outcomes(arms)] == pytest.approx([0, 0.5, 1], abs=0.05)
    assert judge.prove(arms[0], B).proof.outcome == "shown"
    assert judge.by_the_clock().prove(arms[0], B).proof.outcome == "not shown"
