import pytest
from ranks import on_ranks


@pytest.fixture(scope="module")
def fake():
    [seen] = on_ranks("collectives:on_a_fake_rank", 2, peers="fake")
    return seen


def test_fake_peers_act_like_real_ones_with_the_same_input():
    real, *_ = on_ranks("collectives:results", 3)
    assert real["all_reduce SUM"] == [3, 6, 9, 12]
    assert on_ranks("collectives:results", 3, peers="fake") == [real]


def test_a_gather_does_not_invalidate_what_autograd_saved(fake):
    assert fake["gradient_after_gathering_into_a_saved_tensor"] == [1, 2, 1, 2]


def test_torchs_own_data_parallel_wrappers_train(fake):
    gradients = fake["gradients_under_torchs_own_wrappers"]
    assert gradients == {name: [1, 2] for name in ("ddp", "unused", "hooked", "fsdp2")}


def test_waiting_for_a_collective_joins_the_stream_that_it_ran_on(fake):
    assert fake["streams_that_each_wait_joins"] == [[], ["reduce", "gather"]]


def test_a_torch_that_the_stand_ins_do_not_cover_fails_clearly(fake):
    unknown, bypassed = fake["refusals_of_an_unknown_torch"]
    assert "cannot simulate peers for the collective c10d::broadcast_" in unknown
    assert "fake peers do not work with torch 2." in bypassed
    assert "reduce_scatter_tensor gave" in bypassed


def test_every_collective_of_this_torch_has_a_stand_in(fake):
    assert fake["operators_without_a_stand_in"] == []


def test_a_gather_into_one_tensor_at_the_root_is_filled_and_counted(fake):
    if fake["counted_gather_at_the_root"] is None:
        pytest.skip("this torch has no gather_single")
    assert fake["counted_gather_at_the_root"] == [[1, 2, 1, 2], "gather_into_tensor", 8]
