"""The choice of mixtures, with a plain function in place of the runs."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepdiff.search.suspects.narrow import Crash, Narrowing

seeded = settings(derandomize=True, deadline=None, max_examples=25)
pytestmark = pytest.mark.parametrize("width", [1, 2])


class Mixtures:
    def __init__(self, width, measure, needs=None, crash=lambda moved: Crash()):
        self.width, self.measure, self.needs, self.crash = width, measure, needs or {}, crash
        self.rounds = []

    def completed(self, moved, within):
        return moved.union(*(self.needs.get(change, set()) & within for change in moved))

    def stripped(self, moved, keeping):
        return keeping.union(one for one in moved if self.needs.get(one, set()) <= moved)

    def left(self, mixtures):
        self.rounds.append(mixtures)
        return list(map(self.measure, mixtures))

    def narrowed(self, count):
        narrowing = Narrowing([frozenset([change]) for change in range(count)], self, 0.1)
        list(narrowing.find_causes())
        return narrowing.found


@seeded
@given(culprit=st.integers(0, 999))
def test_the_cost_grows_with_the_culprits_place_in_the_order(width, culprit):
    mixtures = Mixtures(width, lambda moved: float(culprit not in moved))
    assert mixtures.narrowed(1000) == {culprit}
    assert len(mixtures.rounds) <= 2 * math.log(culprit + 1, width + 1) + 3


@seeded
@given(changes=st.lists(st.integers(0, 39), min_size=4, max_size=4, unique=True))
def test_a_second_cause_is_found_and_a_crash_blames_nothing(width, changes):
    first, second, *pair = changes

    def measure(moved):
        crashes = (pair[0] in moved) != (pair[1] in moved)
        return None if crashes else 1 - 0.6 * (first in moved) - 0.4 * (second in moved)

    assert Mixtures(width, measure).narrowed(40) == {first, second}


def test_two_faults_that_each_show_the_whole_gap_are_both_found(width):
    assert Mixtures(width, lambda moved: float(not {3, 30} <= moved)).narrowed(40) == {3, 30}


def test_among_thousands_whose_mixtures_crash_the_likely_few_come_first(width):
    mixtures = Mixtures(width, lambda m: None if len(m) > 20 or 1 in m else float(6 not in m))
    assert mixtures.narrowed(2000) == {6} and len(mixtures.rounds) <= 12


def test_a_suspect_that_needs_hundreds_waits(width):
    needs = {0: set(range(500, 900)), 2: {700}}
    mixtures = Mixtures(width, lambda moved: float(2 not in moved), needs)
    assert mixtures.narrowed(2000) == {2, 700}
    assert max(len(moved) for trials in mixtures.rounds for moved in trials) < 10


def test_a_crash_teaches_what_an_edit_needs(width):
    def measure(moved):
        return None if 0 in moved and 1500 not in moved else float(0 not in moved)

    mixtures = Mixtures(width, measure, crash=lambda _: Crash(frozenset([0]), frozenset([1500])))
    assert mixtures.narrowed(2000) == {0, 1500} and len(mixtures.rounds) <= 5


def test_a_cause_that_runs_only_with_changes_which_no_error_names(width):
    def measure(moved):
        return None if 1 in moved and not {0, 4} <= moved else float(1 not in moved)

    mixtures = Mixtures(width, measure)
    assert mixtures.narrowed(2000) == {0, 1, 4} and sum(map(len, mixtures.rounds)) <= 16


def test_a_change_that_has_run_loses_the_needs_that_a_crash_gave_it(width):
    """They were guessed wrongly, and would otherwise crash every later trial."""

    def measure(moved):
        return None if 1 in moved or 1900 in moved else float(200 not in moved)

    def crash(moved):
        return Crash(moved & {1900} or moved & {0, 1}, frozenset([1900]) - moved)

    mixtures = Mixtures(width, measure, crash=crash)
    assert mixtures.narrowed(2000) == {200} and sum(map(len, mixtures.rounds)) <= 40
