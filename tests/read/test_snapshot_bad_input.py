import gzip
import pickle
import random
from pathlib import Path

import pytest
from allocator import churn

from stepdiff.read import snapshot as reader
from stepdiff.read.snapshot import plain_pickle, read_snapshot, reduce_snapshot
from stepdiff.records.errors import InputError


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "snapshot.pickle"
        path.write_bytes(content)
        return read_snapshot(path)

    return read


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_that_names_code_is_refused_unexecuted(read, tmp_path, protocol):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    cause = "names a class or function" if protocol else "something other"  # 0 is text
    with pytest.raises(InputError, match=rf"snapshot\.pickle: .*{cause}"):
        read(pickle.dumps({"segments": [], "extra": Touch()}, protocol))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\x80\x04]r\xff\xff\xff\x7f.",  # a memo of two billion entries
        b"\x80\x04\x8d\0\0\0\0\1\0\0\0x.",  # a string of 4 GiB
        b"\x80\x04}K\0" + b"\x85" * 500_000 + b"Ns.",  # a key too deep to hash
        b"\x80\x04}K\0q\0" + b"h\0\x86q\0" * 60 + b"Ns.",  # a key too wide to hash
        pickle.dumps(7),
        pickle.dumps([1, 2]),
        pickle.dumps({"weights": []}),
        pickle.dumps({"segments": [], "reduced_snapshot": 99}),
    ],
    ids=lambda content: str(len(content)),
)
def test_other_pickles_are_refused(read, content):
    with pytest.raises(InputError, match=r"snapshot\.pickle"):
        read(content)


@pytest.mark.parametrize("size", [-512, 1.5, float("nan"), "512", None, 2**70])
def test_a_size_must_be_a_count_of_bytes(read, size):
    events = [{"action": "alloc", "addr": 0, "size": size}]
    with pytest.raises(InputError, match="corrupt"):
        read(pickle.dumps({"segments": [], "device_traces": [events]}))


@pytest.mark.parametrize(
    ("module", "limit"),
    [
        (plain_pickle, "MAX_SNAPSHOT_BYTES"),
        (plain_pickle, "MAX_CONTAINERS"),
        (reader, "MAX_ENTRIES"),
    ],
)
def test_input_past_a_limit_is_refused(read, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 100)
    with pytest.raises(InputError, match="limit"):
        read(gzip.compress(pickle.dumps(churn(0).snapshot())))


@pytest.mark.parametrize("chunk", [1, 7, 64])
@pytest.mark.parametrize("protocol", [2, 4])
def test_opcodes_may_straddle_chunks(read, monkeypatch, chunk, protocol):
    allocator = churn(0, actions=10)
    content = pickle.dumps(allocator.snapshot() | {"pools": [(1, 2**40), (3, 46)]}, protocol)
    monkeypatch.setattr(plain_pickle, "_CHUNK", chunk)
    assert read(content).peak_allocated_bytes == allocator.peak


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_cut_off_file_is_refused(read, compress):
    content = compress(pickle.dumps(churn(0, actions=30).snapshot()))
    for length in [*range(0, len(content), 97), len(content) - 1]:
        with pytest.raises(InputError):
            read(content[:length])


@pytest.mark.parametrize("reduced", [False, True])
def test_corruption_gives_a_snapshot_or_a_refusal(read, tmp_path, reduced):
    path = churn(0, actions=30).save(tmp_path / "whole.pickle")
    reduce_snapshot(path, tmp_path / "reduced.gz")
    packed = (tmp_path / "reduced.gz").read_bytes()
    whole = gzip.decompress(packed) if reduced else path.read_bytes()
    rng, refused = random.Random(0), 0
    for _ in range(300):
        content = bytearray(whole)
        content[rng.randrange(len(content))] = rng.randrange(256)
        try:
            read(content)
        except InputError:
            refused += 1
    assert refused > 100
