import pytest
from ranks import on_ranks

pytest.importorskip("torch")

# Rank 0's calls and bytes in a step, by function, kind and size of group. A float has 4 bytes.
EXPECTED = {
    ("bound_early", "all_reduce", 2): (2, 40 + 10),
    ("bound_early", "all_reduce", 1): (1, 4),
    ("bound_early", "all_gather_into_tensor", 2): (1, 12),
    ("bound_early", "reduce_scatter_tensor", 2): (1, 32),
    ("rooted", "broadcast", 2): (1, 4),
    ("rooted", "reduce", 2): (1, 8),
    ("rooted", "gather", 2): (1, 12),
    ("rooted", "scatter", 2): (1, 32),
    ("in_lists", "all_gather", 2): (1, 8),
    ("in_lists", "reduce_scatter", 2): (1, 24),
    ("in_lists", "all_to_all_single", 2): (1, 32),
    ("coalesced", "all_gather_into_tensor", 2): (1, 4 + 8),
    ("coalesced", "all_reduce", 2): (1, 12 + 16),
    ("point_to_point", "send", 2): (2, 8 + 20),
    ("point_to_point", "recv", 2): (2, 8 + 20),
    ("barriers", "barrier", 2): (1, 0),
    ("barriers", "monitored_barrier", 2): (1, 0),
    ("objects", "broadcast", 2): (2, 8 + 5),  # the size of the pickle, then the pickle
    ("functionally", "all_reduce", 2): (2, 4 + 20),
    ("functionally", "all_gather_into_tensor", 2): (1, 8),
    ("functionally", "reduce_scatter_tensor", 2): (1, 16),
    ("functionally", "all_to_all_single", 2): (1, 24),
    ("functionally", "broadcast", 2): (1, 28),
    ("with_dtensor", "all_gather_into_tensor", 2): (1, 12),
    ("with_dtensor", "all_reduce", 2): (1, 16),
    ("with_dtensor", "reduce_scatter_tensor", 2): (1, 24),
    ("on_a_bare_thread", "all_reduce", 2): (1, 36),
    ("every_other_step", "all_reduce", 2): (0.5, 200),
}
FROM_DDPS_REDUCER = {("through_ddp", "all_reduce", 2): (1, 80)}


@pytest.mark.parametrize("peers", ["real", "fake"])
def test_counts_every_collective_and_stays_out_of_timed_and_profiled_steps(peers):
    runs = on_ranks("communicating:profiled_and_timed", 2, peers=peers)[0]
    counted = runs["profile"]["counted"]
    found = {
        (row["site"].removeprefix("communicating.py:"), row["kind"], row["ranks"]): (
            row["calls"] / counted["steps"],
            row["bytes"] / counted["steps"],
        )
        for row in counted["rows"]
    }
    assert found == EXPECTED | (FROM_DDPS_REDUCER if peers == "real" else {})
    assert runs["profile"]["untouched"] == [True, True, False, False, True]
    assert runs["timing"] == {"counted": None, "untouched": [True] * 5}
