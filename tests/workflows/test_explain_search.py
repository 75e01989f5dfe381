"""The edits and the search, with a function of the source in place of the runs."""

import json
import math
from base64 import b64decode
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lab import SLOW_SITE, Lab

from stepdiff.analyze.time.difference import paired_difference
from stepdiff.case import Arm
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.run import load_runs
from stepdiff.search.clock import TimeGauge
from stepdiff.search.edits.differences import Differences
from stepdiff.search.edits.edits import B
from stepdiff.search.gauges import Gauge
from stepdiff.search.search import Search
from stepdiff.search.suspects.narrow import Crash, Narrowing
from stepdiff.search.suspects.order import Clues


def narrowed(count, measure):
    nothing = Crash(frozenset(), frozenset())
    narrowing = Narrowing([1] * count, range(count), {}, measure, lambda _: nothing, 0.1)
    *_, found = narrowing.causes()
    return found, len(narrowing.known) - 2


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 150))
def test_one_edit_among_150_is_found_by_halving(culprit):
    found, trials = narrowed(151, lambda moved: float(culprit not in moved))
    assert found == {culprit} and trials <= math.log2(151) + 2


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.integers(0, 39), min_size=4, max_size=4, unique=True))
def test_a_second_cause_is_found_and_a_crash_blames_nothing(changes):
    first, second, *pair = changes

    def measure(moved):
        crashes = (pair[0] in moved) != (pair[1] in moved)
        return None if crashes else 1 - 0.6 * (first in moved) - 0.4 * (second in moved)

    assert narrowed(40, measure)[0] == {first, second}


def test_among_thousands_whose_mixtures_crash_the_likely_few_come_first():
    weights, nothing = [1.0] * 8 + [0.004] * 2000, Crash(frozenset(), frozenset())

    def measure(moved):
        return None if len(moved) > 20 else float(6 not in moved)

    narrowing = Narrowing(weights, range(len(weights)), {}, measure, lambda _: nothing, 0.1)
    assert list(narrowing.causes())[-1] == {6} and len(narrowing.known) < 12


class Executing(Gauge):
    """A run is the source's `cost()`."""

    on = "memory"

    def __init__(self, folder, old, new):
        self.sources = {"old": old, "new": new}
        for name, source in self.sources.items():
            (folder / name).mkdir()
            (folder / name / "m.py").write_text(source)
        versions = SimpleNamespace(
            overlay=lambda arm: folder / arm.version, offline=True, deadline=math.inf
        )
        super().__init__(
            versions, *(Arm(name=n, role="", label=n, versions={MEGATRON: n}) for n in self.sources)
        )
        self.ends = [None, None]

    def cost(self, arm):
        source, names = self.sources[arm.version], {}
        if arm.edits:
            source = b64decode(json.loads((arm.edits / "edits.json").read_text())["m.py"])
        exec(source, names)
        return names["cost"]()

    def left(self, arm):
        a, b = map(self.cost, self.arms)
        return max((self.cost(arm) - a) / (b - a), 0)

    def run(self, arm):
        return None

    def clues(self, stored):
        return Clues()


def undone(folder, old, new):
    gauge = Executing(folder, old, new)
    differences = Differences(gauge.versions, SimpleNamespace(args=(), env={}), *gauge.arms, folder)
    search = Search(gauge, differences, folder)
    search.narrow(0)
    search.prove()
    assert search.is_confirmed and search.added.outcome == "shown" and search.causes == 1
    return differences.sites_of(search.to_undo)


SWITCHED = """\
def options():
    return {{"{key}": True}}

def is_on():
    return options().get("{key}")

def size():
    return {size}

def cost():
    return size() if is_on() else 0
"""


def test_half_of_a_renaming_is_not_taken_for_the_cause(tmp_path):
    old, new = SWITCHED.format(key="fuse", size=1), SWITCHED.format(key="use_fusion", size=9)
    assert undone(tmp_path, old, new) == ["m.py:size"]


def test_a_statement_that_moved_is_put_back_and_not_left_out(tmp_path):
    source = """\
def cost():
    made = []
    {}
    for _ in range(9):
        len(made)
        {}
    return len(made)
"""
    old, new = source.format("made.append(1)", ""), source.format("", "made.append(1)")
    assert undone(tmp_path, old, new) == ["m.py:cost"]
    made = [
        b64decode(json.loads(f.read_text())["m.py"]) for f in tmp_path.glob("edits/*/edits.json")
    ]
    assert made and all(source.count(b"made.append") == 1 for source in made)


def test_a_trial_on_time_is_judged_by_its_profile(tmp_path):
    lab = Lab(tmp_path)
    lab.slow({"old": 0, "new": 1000, "fixed": 0, "rival": 500})
    arms, stored = lab.findings().case.arms, load_runs(lab.project.data / "toy")

    def runs(arm, purpose):
        return [
            s for s in stored if (s.run.arm, s.run.purpose) == (arm.removesuffix("-lines"), purpose)
        ]

    versions = SimpleNamespace(run=lambda arm, purpose: runs(arm.name, purpose)[0])
    versions.together = lambda some, purpose: [versions.run(arm, purpose) for arm in some]
    timings = [runs(name, "timing") for name in ("old", "new")]
    gauge = TimeGauge(versions, arms["old"], arms["new"], lambda goes_on: timings)
    gauge.check()
    assert gauge.worse and gauge.by_profiles and SLOW_SITE in gauge.clues(gauge.ends[B]).places
    left = [gauge.left(arms[name]) for name in ("fixed", "rival", "new")]
    assert left == pytest.approx([0, 0.5, 1], abs=0.05)


STEADY, STALLING = [100] * 20, [100, 100, 100, 100, 300] * 4


def clock_proof(*args):
    return clock_gauge(*args).prove(None, B)


def clock_gauge(candidate, rounds_undone, in_turns=None, by_profiles=False):
    """Of a candidate against a steady baseline. `in_turns` is what interleaved rounds give."""

    def asked(a, b, open_ended=False):
        found, side = paired_difference(a, b, open_ended), SimpleNamespace(runs=[])
        return SimpleNamespace(difference=found, change=found.deciding.change, a=side, b=side)

    def compare(a, b, rounds):
        undone = in_turns if versions.interleave else rounds_undone
        made = [undone[at % len(undone)] for at in range(rounds)]
        return SimpleNamespace(time=asked([candidate] * rounds, made, versions.open_ended))

    versions = SimpleNamespace(compare=compare, used={}, interleave=False)
    versions.fit_together = lambda arms: True
    gauge = TimeGauge(versions, None, None, None)
    gauge.by_profiles = by_profiles
    time = asked([STEADY] * 5, [candidate] * 5)
    gauge.sides = SimpleNamespace(time=time, ask=lambda _: SimpleNamespace(direction="up"))
    return gauge


def test_the_clock_proves_by_the_estimator_that_gave_the_verdict():
    proof = clock_proof(STALLING, [STEADY])
    assert (proof.outcome, proof.share, proof.rounds) == ("shown", pytest.approx(1), 5)
    assert clock_proof(STALLING, [STALLING]).outcome == "not shown"


def test_the_clock_confirms_neither_noise_nor_a_sliver_of_the_gap():
    assert clock_proof([120] * 20, [[116] * 20]).outcome == "not shown"
    noisy = clock_proof([120] * 20, [[80] * 20, [150] * 20])
    assert (noisy.outcome, noisy.rounds) == ("not shown", 30)


@pytest.mark.parametrize(("gap_ms", "rounds", "goes_on"), [(100, 5, True), (4, 30, False)])
def test_the_clock_judges_trials_only_after_it_has_ruled_the_first_answer_out(
    gap_ms, rounds, goes_on
):
    unchanged = [[(100 + gap_ms) * noise] * 20 for noise in (0.95, 1.05)]
    gauge = clock_gauge([100 + gap_ms] * 20, None, unchanged, True)
    proof = gauge.prove(None, B)
    assert (proof.outcome, proof.rounds, gauge.try_another_way()) == ("not shown", rounds, goes_on)


@pytest.mark.parametrize(("by_profiles", "outcome"), [(True, "shown"), (False, "not shown")])
def test_only_a_cause_that_the_profiles_show_is_proved_step_by_step(by_profiles, outcome):
    noisy = [[80] * 20, [150] * 20]
    assert clock_proof([120] * 20, noisy, [STEADY], by_profiles).outcome == outcome


@pytest.mark.parametrize(
    ("step_by_step", "interleaves", "asked_to_go_on"),
    [(110, True, [False]), (100, False, [False, True])],
)
def test_an_unsure_clock_takes_only_slower_from_turns_step_by_step(
    monkeypatch, step_by_step, interleaves, asked_to_go_on
):
    """Turns hide work in other threads, so that they cannot clear a candidate."""

    def compare(a, b, rounds):
        assert versions.interleave
        found = paired_difference([STEADY] * rounds, [[step_by_step] * 20] * rounds, True)
        direction, side = {"slower": "up", "same": "none"}[found.verdict], SimpleNamespace(runs=[])
        time = SimpleNamespace(difference=found, direction=direction, a=side, b=side)
        return SimpleNamespace(time=time)

    versions = SimpleNamespace(compare=compare, used={}, interleave=False)
    versions.fit_together = lambda arms: True
    asked = []
    gauge = TimeGauge(versions, None, None, lambda goes_on: asked.append(goes_on) or [[], []])
    unsure = SimpleNamespace(direction="unsure", difference=None)
    monkeypatch.setattr(gauge, "_of", lambda _: SimpleNamespace(time=unsure, ask=lambda _: unsure))
    gauge.check()
    assert (versions.interleave, asked) == (interleaves, asked_to_go_on)
