from collections import Counter
from types import SimpleNamespace

import pytest
from ranks import on_ranks
from releases import release

from stepdiff.probe.missing import hybrid_ep
from stepdiff.probe.plan import Plan

LOCAL_EXPERTS, PAD = 4, 8


@pytest.fixture(scope="module")
def ranks():
    return on_ranks("hybrid_ep_ranks:everything", 2, path=[release("0.21.0")])


def test_outputs_and_gradients_are_those_of_the_alltoall_dispatcher(ranks):
    for rank in ranks:
        expected, found = rank["layer"]["alltoall"], rank["layer"]["flex"]
        assert {"output", "input", "router.weight"} < expected.keys() == found.keys()
        for name, values in expected.items():
            largest = max(map(abs, values))
            assert largest > 0, name
            assert found[name] == pytest.approx(values, abs=1e-5 * largest), name


def as_deep_ep_does(routing, first_expert, budget):
    """The rule of `scan` in DeepEP's hybrid_ep_backend.cuh (94a9f8f, lines 5191 to 5221 and 5430):
    an expert starts after the padded rows of those before it, a token at or past the limit is
    dropped, and the flag is set if the last expert's own tokens end past it."""
    limit = float("inf") if budget is None else budget
    rows, counts, start = {}, [], 0
    for expert in range(first_expert, first_expert + LOCAL_EXPERTS):
        tokens = [number for number, routes in enumerate(routing, 1) if routes[expert]]
        kept = {start + at: token for at, token in enumerate(tokens) if start + at < limit}
        rows |= kept
        counts.append(len(kept) + -len(kept) % PAD)
        overflowed = start + len(tokens) > limit
        start += len(tokens) + -len(tokens) % PAD
    return [rows.get(row, 0) for row in range(budget or start)], counts, overflowed


def test_the_budget_is_kept_as_deep_ep_keeps_it(ranks):
    flags = set()
    for pair in zip(*(rank["budgets"] for rank in ranks), strict=True):
        routing = [routes for one in pair for routes in one["routing"]]
        for rank, one in enumerate(pair):
            expected = as_deep_ep_does(routing, rank * LOCAL_EXPERTS, one["budget"])
            assert (one["rows"], one["counts"], one["overflowed"]) == expected
            assert one["probs"] == one["rows"]
        sent = Counter(token for one in pair for token in one["rows"])
        returned = [copies for one in pair for copies in one["copies_returned"]]
        assert returned == [sent[token] for token in range(1, len(routing) + 1)]
        flags.add(tuple(one["overflowed"] for one in pair))
    assert flags == {(True, True), (True, False), (False, False)}


@pytest.mark.parametrize(
    ("devices", "peers", "is_installed", "is_kept"),
    [
        ("each", "real", True, True),
        ("each", "real", False, False),
        ("each", "fake", True, False),
        ("shared", "real", True, False),
        ("none", "real", True, False),
    ],
)
def test_only_a_node_that_has_deep_ep_uses_it(devices, peers, is_installed, is_kept):
    real = object()
    module = SimpleNamespace(
        HAVE_HYBRIDEP=is_installed, HybridEPBuffer=real, HybridEPDispatch=0, hybrid_ep_dispatch=0
    )
    plan = Plan(folder="", devices=devices, peers=peers, ranks=2, steps=3)
    hybrid_ep.stand_in(module, plan)
    assert (module.HybridEPBuffer is real) == is_kept
    assert not plan.stand_ins  # a script that dispatches otherwise is not said to use it
    if not is_kept:
        group = SimpleNamespace(size=lambda: 2, rank=lambda: 0)
        module.HybridEPBuffer(group=group, num_local_experts=1, hidden_dim=8)
        assert plan.stand_ins == [hybrid_ep.NOTE]
