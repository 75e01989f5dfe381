"""The patches, applied to the released wheels and run on two real ranks."""

from pathlib import Path

import pytest
from ranks import on_ranks
from releases import patched

FOLDER = Path(__file__).parents[2] / "cases/memory/patches"
EXPERT = 3 * 16 * 64  # one expert's elements in the model of bucket_ranks.py
BUCKET_SIZE = 2000


def run(function, version, folder):
    patches = sorted(FOLDER.glob(f"{version}-*.patch"))
    return on_ranks(f"bucket_ranks:{function}", 2, path=[patched(f"{version}.0", patches, folder)])


@pytest.fixture(scope="module")
def latest(tmp_path_factory):
    return run("buckets_and_cross_entropy", "0.21", tmp_path_factory.mktemp("latest"))


@pytest.mark.parametrize("patch", sorted(FOLDER.rglob("*.patch")), ids=lambda patch: patch.stem)
def test_a_patch_applies_alone(patch, tmp_path):
    patched(f"{patch.name[:4]}.0", [patch], tmp_path)


def test_0_16_keeps_the_bucket_size_only_where_gradients_are_sharded(tmp_path):
    seen, _ = run("buckets", "0.16", tmp_path)
    assert seen["posted"] == seen["with flag"]
    assert max(seen["posted"]) < BUCKET_SIZE + EXPERT
    assert max(seen["optim"]) == 16 * EXPERT


def test_0_21_splits_layers_only_where_weights_stay_whole(latest):
    seen, _ = latest
    assert seen["posted"] == seen["with flag"]
    assert max(seen["posted"]) < BUCKET_SIZE + EXPERT
    assert max(seen["optim"]) == max(seen["sharded weights"]) == 8 * EXPERT


def test_chunked_cross_entropy_changes_no_bit(latest):
    for rank in latest:
        assert rank["cross entropy"] == [[True, True], [True, True], [False, True]]
