"""The patches, applied to the released wheel and run on four real ranks."""

from pathlib import Path

import pytest
from ranks import on_ranks
from releases import patched

PATCHES = sorted((Path(__file__).parents[2] / "cases/latency/patches").glob("*.patch"))
EXACT = [patch for patch in PATCHES if "gradient-norm" not in patch.name]
UNCLIPPED = ["hybrid", "tied", "zero-1"]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each rank saw, under the release and under two sets of patches."""
    return {
        name: on_ranks(
            "fsdp_v2_ranks:everything",
            4,
            path=[patched("0.21.0", patches, tmp_path_factory.mktemp(name))],
        )
        for name, patches in {"release": [], "exact": EXACT, "all": PATCHES}.items()
    }


def seen(ranks, version, training, what):
    return [rank[training][what] for rank in ranks[version]]


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.stem)
def test_a_patch_applies_alone(patch, tmp_path):
    patched("0.21.0", [patch], tmp_path)


def test_training_is_unchanged(ranks):
    """Over steps that vary the number of microbatches and zero_grad's `set_to_none`."""
    for training in [*UNCLIPPED, "clipped"]:
        for what in ("parameters", "losses", "grad_norms", "saved_moments"):
            before = seen(ranks, "release", training, what)
            assert seen(ranks, "exact", training, what) == before, (training, what)

    # Summing the norm in another order reaches the parameters only through clipping.
    for training in UNCLIPPED:
        before = seen(ranks, "release", training, "parameters")
        assert len(set(before)) == 4
        assert seen(ranks, "all", training, "parameters") == before
        before, *_ = seen(ranks, "release", training, "grad_norms")
        assert seen(ranks, "all", training, "grad_norms")[0] == pytest.approx(before, rel=1e-5)
    assert min(seen(ranks, "release", "clipped", "grad_norms")[0]) > 0.01


@pytest.mark.parametrize("change", ["reallocate_gradients", "replace_data", "replace_submodule"])
def test_no_cache_goes_stale(ranks, change):
    for rank in ranks["all"]:
        before, after, right = rank[change]
        assert before == pytest.approx(right, abs=1e-6)
        assert after == before


def test_no_cache_pins_or_outlives_storage(ranks):
    for rank in ranks["all"]:
        assert rank["storage"] == {
            "temporaries": [False],
            "gathered_bytes": 0,
            "outlive_the_model": [False] * 3,
        }


def test_empty_shards_leave_the_optimizer(ranks):
    assert min(seen(ranks, "release", "hybrid", "empty_shards")) > 0
    assert seen(ranks, "all", "hybrid", "empty_shards") == [0] * 4


def test_a_rank_with_only_empty_shards_still_gathers(ranks):
    assert sum(rank["gathers_after_a_step"] for rank in ranks["release"]) == 1
    assert all(rank["gathers_after_a_step"] for rank in ranks["all"])
