import json

import pytest

from stepdiff.records.errors import InputError
from stepdiff.records.run import load_run, load_runs

REQUIRED = {
    "format": 1,
    "case": "toy",
    "arm": "a",
    "role": "baseline",
    "purpose": "timing",
    "world": "solo",
    "round": 1,
    "status": "ok",
}


def write(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "run.json").write_text(text)
    return folder


@pytest.mark.parametrize(
    ("world", "ranks", "valid"),
    [
        ("node", 8, {"time", "memory", "accuracy"}),
        ("shared", 8, {"memory", "accuracy"}),
        ("shared", 1, {"memory", "accuracy"}),
        ("solo", 8, {"time", "memory"}),
        ("cpu", 8, {"time", "memory"}),
    ],
)
def test_what_each_world_is_valid_for(tmp_path, world, ranks, valid):
    where = load_run(
        write(tmp_path, json.dumps(REQUIRED | {"world": world, "ranks": ranks}))
    ).run.where
    assert {q for q in ("time", "memory", "accuracy") if where.valid_for(q)} == valid
    assert where.ratios_only == (world == "cpu")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps(REQUIRED)[:40], "not a whole run.json"),
        (json.dumps(REQUIRED | {"role": "boss"}), "role"),
        (json.dumps(REQUIRED | {"format": 2}), "needs a newer stepdiff"),
        ('{"x":' + "[" * 100_000, "not a whole run.json"),
    ],
)
def test_a_bad_run_file_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"run.json: .*{cause}"):
        load_run(write(tmp_path, text))


def test_unfinished_runs_are_not_loaded(tmp_path):
    write(tmp_path / ".unfinished-x", "{")
    write(tmp_path / "done", json.dumps(REQUIRED))
    assert [stored.folder.name for stored in load_runs(tmp_path)] == ["done"]
