import importlib
from pathlib import Path

import pytest

SITE = "megatron/core/a.py:planted"


@pytest.fixture
def scores(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("diagnosis_scores")


def test_the_peer_is_ranked_as_printed_and_with_help(scores):
    rows = [
        ("ProfilerStep#5", 1000, 1300),
        ("megatron/core/b.py(7): caller", 500, 700),
        ("megatron/core/a.py(10): planted", 20, 200),
        ("megatron/core/a.py(30): only_moved", 400, 0),
        ("megatron/core/a.py(32): only_moved", 0, 400),
        ("aten::mm", 1, 190),
    ]
    assert scores.peer_ranks(rows, SITE) == scores.PeerRanks(5, 2, 1)


def test_the_peer_wins_a_tie_and_misses_a_row_that_did_not_grow(scores):
    tied = [("megatron/core/0.py(1): other", 10, 20), ("megatron/core/a.py(1): planted", 10, 20)]
    assert scores.peer_ranks(tied, SITE) == scores.PeerRanks(1, 1, 1)
    shrunk = [("megatron/core/a.py(1): planted", 20, 10)]
    assert scores.peer_ranks(shrunk, SITE) == scores.PeerRanks(None, None, None)


def test_totals_count_misses_and_alarms_in_either_direction(scores):
    def score(quantity, rank, planted, unchanged, peer=None):
        answers = (scores.Answer(verdict, 0.0, None, []) for verdict in (planted, unchanged))
        return scores.Score("plant", quantity, SITE, rank, *answers, peer)

    found = scores.totals(
        [
            score("time", 1, "slower", "same", scores.PeerRanks(9, 3, 1)),
            score("time", 1, "unsure", "faster", scores.PeerRanks(None, 4, 2)),
            score("time", 3, "faster", "unsure", scores.PeerRanks(1, 1, None)),
            score("memory", 4, "higher", "same"),
            score("memory", None, "same", "higher"),
        ]
    )
    assert found["the regression is reported"] == ("1 of 3", "1 of 2")
    assert found["the planted function is first"] == ("2 of 3", "0 of 2")
    assert found["both of these"] == ("1 of 3", "0 of 2")
    assert found["it is in the first three"] == ("3 of 3", "0 of 2")
    assert found["false alarms, A against A"] == ("1 of 3", "1 of 2")
    assert found["HTA by added time: in the first three"] == ("2 of 3", "cannot")


def test_the_halves_are_alike_and_each_plant_names_the_file_that_it_patches(scores):
    plants_in = importlib.import_module("diagnosis").plants_in
    halves = [plants_in(half) for half in ("tuning", "held-out")]
    for half in halves:
        assert sorted(plant.quantity for plant in half) == ["memory"] * 4 + ["time"] * 6
        for plant in half:
            assert f"\n+++ b/{plant.site.partition(':')[0]}\n" in plant.patch.read_text()
    assert len({plant.patch.name for half in halves for plant in half}) == 20
