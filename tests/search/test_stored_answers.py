"""Bisections and answers of format 1 open with every value that they hold."""

import json
import tarfile
from pathlib import Path

import msgspec
import pytest

from stepdiff.records.answer import load_answer
from stepdiff.records.errors import InputError

RELEASED = Path(__file__).parents[1] / "records/released"


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize(("commit", "count"), [("fbf9352", 1), ("dbc7e80", 2)])
def test_no_value_is_lost(tmp_path, commit, count):
    with tarfile.open(RELEASED / f"{commit}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    records = [*tmp_path.glob("data/toy/bisect/*.json"), *tmp_path.glob("data/toy/explain/*.json")]
    assert len(records) == count
    for record in records:
        old, new = (
            json.loads(record.read_text()),
            json.loads(msgspec.json.encode(load_answer(record))),
        )
        if record.parent.name == "bisect":
            assert new["stops_at"] == "version"
            new |= new["boundary"] | {"warnings": new["notes"]}
        assert holds(new, old | {"format": 2})

    record.write_text(
        json.dumps(json.loads(msgspec.json.encode(load_answer(record))) | {"format": 3})
    )
    with pytest.raises(InputError, match="format 3 needs a newer stepdiff"):
        load_answer(record)
