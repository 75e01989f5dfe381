from ranks import on_ranks


def test_fake_peers_act_like_real_ones_with_the_same_input():
    real, *_ = on_ranks("collectives:results", 3)
    assert real["all_reduce SUM"] == [3, 6, 9, 12]
    assert on_ranks("collectives:results", 3, peers="fake") == [real]


def test_a_gather_does_not_invalidate_what_autograd_saved():
    function = "collectives:gradient_after_gathering_into_a_saved_tensor"
    assert on_ranks(function, 2, peers="fake") == [[1, 2, 1, 2]]


def test_waiting_for_a_collective_joins_the_stream_that_it_ran_on():
    [(before, after)] = on_ranks("collectives:streams_that_each_wait_joins", 2, peers="fake")
    assert (before, after) == ([], ["reduce", "gather"])
