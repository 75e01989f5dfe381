"""The choice of versions in a bisection, with a plain function in place of the runs."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepdiff.search.commits.boundary import MOST_TRIES_AMONG_SKIPPED, find_boundary

pytestmark = pytest.mark.parametrize("width", [1, 2])


def search(count, culprit, width, broken=(), first=0):
    """Return the boundary, and the versions of each round of trials."""
    rounds = []

    def sides_of(indices):
        rounds.append(indices)
        return ["skipped" if i in broken else "bad" if i >= culprit else "good" for i in indices]

    boundary = find_boundary(count, sides_of, first, width)
    tried = [index for indices in rounds for index in indices]
    assert len(set(tried)) == len(tried) and not {0, count - 1} & set(tried)
    return boundary, rounds


@pytest.mark.parametrize("count", [2, 3, 4, 17, 100])
def test_every_culprit_is_found_in_the_fewest_rounds(count, width):
    for culprit in range(1, count):
        boundary, rounds = search(count, culprit, width)
        assert boundary == (culprit - 1, culprit)
        assert len(rounds) <= math.ceil(math.log(count - 1, width + 1))


def test_the_merge_base_is_tried_first(width):
    boundary, rounds = search(100, 70, width, first=10)
    assert (boundary, rounds[0]) == ((69, 70), [10])


@settings(derandomize=True, deadline=None)
@given(
    culprit=st.integers(1, 39),
    broken=st.sets(st.integers(1, 38), max_size=MOST_TRIES_AMONG_SKIPPED),
)
def test_the_answer_is_as_narrow_as_the_broken_versions_allow(width, culprit, broken):
    (good, bad), _ = search(40, culprit, width, broken)
    assert good == max(set(range(culprit)) - broken)
    assert bad == min(set(range(culprit, 40)) - broken)


def test_a_long_broken_stretch_is_not_tried_one_by_one(width):
    boundary, rounds = search(2000, 1000, width, broken=range(400, 1500))
    assert boundary == (399, 1500) and len(rounds) < 35


def test_a_culprit_beside_a_long_broken_stretch_is_found(width):
    assert search(2000, 1501, width, broken=range(400, 1500))[0] == (1500, 1501)
