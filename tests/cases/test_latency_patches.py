"""The patches, applied to the released wheel and run on four real ranks."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import ROOT, on_ranks
from releases import patched

FOLDER = Path(__file__).parents[2] / "cases/latency/patches"
PATCHES = sorted(FOLDER.glob("*.patch"))
EXACT = [patch for patch in PATCHES if "gradient-norm" not in patch.name]
FROZEN = ["routers", "routers and a norm"]
UNCLIPPED = ["hybrid", "tied", "zero-1", *FROZEN]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """What each rank saw, under the release and under two sets of patches."""
    versions = {
        "release": ([], "reference"),
        "exact": (EXACT, "clipped"),
        "all": (PATCHES, "everything"),
    }
    return {
        name: on_ranks(
            f"fsdp_v2_ranks:{function}",
            4,
            path=[patched("0.21.0", patches, tmp_path_factory.mktemp(name))],
        )
        for name, (patches, function) in versions.items()
    }


def seen(ranks, version, training, what):
    return [rank[training][what] for rank in ranks[version]]


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: patch.stem)
def test_a_patch_applies_alone(patch, tmp_path):
    patched("0.21.0", [patch], tmp_path)


@pytest.mark.parametrize("training", [*UNCLIPPED, *(f"{name}, older engine" for name in FROZEN)])
def test_training_is_unchanged(ranks, training):
    """Over steps that vary the number of microbatches and zero_grad's `set_to_none`.

    The patched frozen models also resume from a checkpoint. The release stands for the older
    Transformer Engine too, under which it hangs.
    """
    reference = training.removesuffix(", older engine")
    assert len(set(seen(ranks, "release", reference, "parameters"))) == 4
    for what in ("parameters", "losses", "saved_moments"):
        assert seen(ranks, "all", training, what) == seen(ranks, "release", reference, what), what
    before, *_ = seen(ranks, "release", reference, "grad_norms")
    assert min(before) > 0
    assert seen(ranks, "all", training, "grad_norms")[0] == pytest.approx(before, rel=1e-5)


def test_without_the_batched_norm_clipping_changes_no_bit(ranks):
    assert min(seen(ranks, "release", "clipped", "grad_norms")[0]) > 0.01
    for what in ("parameters", "losses", "grad_norms", "saved_moments"):
        assert seen(ranks, "exact", "clipped", what) == seen(ranks, "release", "clipped", what)


def test_gradients_stay_right_whatever_a_caller_changes(ranks):
    for rank in ranks["all"]:
        assert rank["disturbed"]
        for change, (gradients, right) in rank["disturbed"].items():
            assert gradients == pytest.approx(right, abs=1e-6), change


def test_no_cache_pins_or_outlives_storage(ranks):
    for rank in ranks["all"]:
        assert rank["storage"] == {
            "temporaries": [False],
            "gathered_bytes": 0,
            "outlive_the_model": [False] * 3,
        }


@pytest.mark.parametrize("training", UNCLIPPED)
def test_empty_shards_leave_the_optimizer_but_no_group_does(ranks, training):
    before = seen(ranks, "release", training, "shard_sizes")
    assert any(0 in group for groups in before for group in groups)
    assert seen(ranks, "all", training, "shard_sizes") == [
        [[size for size in group if size] or [0] for group in groups] for groups in before
    ]


def test_the_frozen_models_leave_a_rank_and_a_group_with_nothing(ranks):
    assert [[0]] in seen(ranks, "all", "routers", "shard_sizes")
    assert any(
        [0] in groups and any(map(any, groups))
        for groups in seen(ranks, "all", "routers and a norm", "shard_sizes")
    )


def test_the_older_engine_gets_no_empty_shard_beside_another(ranks):
    for groups in seen(ranks, "all", "routers and a norm, older engine", "shard_sizes"):
        sizes = [size for group in groups for size in group]
        assert all(sizes) or not any(sizes)


def test_streams_get_the_same_work_with_fewer_switches(ranks):
    before, after = (ranks[version][0]["streams"] for version in ("release", "all"))
    assert {"wait", "all_gather_into_tensor", "release_storage"} < {e[1] for e in before["log"]}
    assert after["log"] == before["log"]
    assert after["switches"] < before["switches"]
    assert all(after["right"].values())


def has_gpu():
    return shutil.which("nvidia-smi") and pytest.importorskip("torch").cuda.is_available()


def test_no_race_is_lost_on_real_streams(tmp_path):
    """With the waits taken out every race must be lost, or winning it would show nothing."""
    if not has_gpu():
        pytest.skip("needs a GPU")
    path = [patched("0.21.0", PATCHES, tmp_path), ROOT, os.environ["PYTHONPATH"]]
    done = subprocess.run(
        [sys.executable, "-P", ROOT / "tests/programs/stream_ranks.py"],
        # With one connection, the streams would share a queue and hardly race.
        env=os.environ
        | {"PYTHONPATH": os.pathsep.join(map(str, path)), "CUDA_DEVICE_MAX_CONNECTIONS": "32"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    won = json.loads(done.stdout.splitlines()[-1])
    assert set(won["with waits"].values()) == {True}, won
    assert set(won["without waits"].values()) == {False}, won


def test_a_capacity_factor_that_cannot_hold_the_padded_experts_is_named_once(tmp_path):
    release = patched("0.21.0", FOLDER.glob("capacity/*.patch"), tmp_path)
    (said,) = on_ranks("hybrid_ep_ranks:warnings_by_factor", 2, peers="fake", path=[release])
    (warning,) = said["1.0"]
    assert "gives each rank 4096 rows" in warning
    assert "2.00 holds the mean load, and 3.00 holds any routing" in warning
    assert len(said["1.9"]) == 1
    assert said["2.0"] == said["None"] == []
