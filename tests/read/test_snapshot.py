import gzip
import pickle

import pytest
from allocator import MIB, PREFIX, Allocator, churn

from stepdiff.analyze.memory.ledger import bytes_by_site
from stepdiff.read.snapshot import read_snapshot, reduce_snapshot
from stepdiff.records.recordings.snapshot import (
    AUTOGRAD,
    BEFORE_HISTORY,
    NO_STACK,
    ROUNDING,
    UnusedReserve,
)

OPTIONS = [{}, {"expandable": True}, {"max_split_size": 24 * MIB}]


@pytest.fixture
def read(tmp_path):
    def read(content, protocol=4):
        path = tmp_path / "snapshot.pickle"
        path.write_bytes(pickle.dumps(content, protocol))
        return read_snapshot(path)

    return read


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("seed", range(10))
def test_the_peaks_equal_the_allocators_own_counters(read, seed, options):
    allocator = churn(seed, **options)
    snapshot = read(allocator.snapshot(), protocol=2 + seed % 4)
    assert snapshot.peak_allocated_bytes == allocator.peak
    assert snapshot.peak_reserved_bytes == allocator.peak_reserved
    assert snapshot.between_steps_bytes == allocator.allocated
    assert snapshot.peak_step.peak.allocated_bytes == allocator.peak
    assert snapshot.steps == 3
    assert ["start-up" in w for w in snapshot.warnings] == [True] * (snapshot.peak_step.step == 1)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("seed", range(10))
def test_a_history_that_starts_late_gives_the_same_peak_if_it_holds_it(read, seed, options):
    allocator = churn(seed, **options)
    allocator.free(allocator.alloc(2000 * MIB, "lab/loop.py:spike"))
    raw = allocator.snapshot()
    raw["device_traces"] = [allocator.events[-40 - 25 * seed :]]
    snapshot = read(raw)
    assert snapshot.peak_allocated_bytes == allocator.peak
    assert snapshot.spare_at_peak == read(allocator.snapshot()).spare_at_peak
    assert ["starts late" in warning for warning in snapshot.warnings] == [True]


def test_a_large_block_keeps_a_remainder_of_up_to_one_mib(read):
    allocator = Allocator()
    allocator.alloc(11 * MIB, "lab/net.py:keeps")
    allocator.alloc(11 * MIB - 512, "lab/net.py:splits")
    allocator.alloc(1, "lab/net.py:tiny")
    assert bytes_by_site(read(allocator.snapshot()).at_peak)[ROUNDING] == MIB + 511


def test_rounding_to_divisions_of_a_power_of_two(read):
    events = [
        {"action": "alloc", "addr": 0, "size": 5 * MIB + 1},
        {"action": "free_requested", "addr": 0, "size": 5 * MIB + 1},
    ]
    settings = {"roundup_power2_divisions": {"2": 0, "4": 4}}
    raw = {"segments": [], "device_traces": [events], "allocator_settings": settings}
    assert read(raw).peak_allocated_bytes == 6 * MIB


def test_reserved_memory_is_split_into_cache_fragments_and_awaited_frees(read):
    allocator = Allocator()
    allocator.free(allocator.alloc(12 * MIB))
    allocator.free(allocator.alloc(14 * MIB), complete=False)
    allocator.alloc(16 * MIB)
    allocator.alloc(1024)
    snapshot = read(allocator.snapshot())
    assert snapshot.peak_allocated_bytes == 16 * MIB + 1024
    assert snapshot.spare_at_peak == UnusedReserve(12 * MIB, 2 * MIB - 1024, 14 * MIB)


@pytest.mark.parametrize("left_out", ["free_requested", "free_completed"])
def test_a_history_may_skip_one_kind_of_free(read, left_out):
    allocator = Allocator()
    for size in (3, 9, 5):
        allocator.free(allocator.alloc(size * MIB))
    raw = allocator.snapshot()
    raw["device_traces"] = [[event for event in allocator.events if event["action"] != left_out]]
    snapshot = read(raw)
    assert (snapshot.peak_allocated_bytes, snapshot.warnings) == (9 * MIB, ())


@pytest.mark.parametrize("bare", [False, True])
def test_without_history_the_peak_is_the_final_state(read, bare):
    allocator = churn(1)
    segments = allocator.snapshot()["segments"]
    snapshot = read(segments if bare else {"segments": segments, "device_traces": [[]]})
    assert snapshot.peak_allocated_bytes == allocator.allocated
    assert ["no history" in warning for warning in snapshot.warnings] == [True]


def test_blocks_without_a_stack_are_labelled_by_why(read):
    allocator = Allocator()
    allocator.alloc(512)
    assert bytes_by_site(read(allocator.snapshot()).at_peak)[NO_STACK] == 512
    allocator.events.clear()
    allocator.alloc(1024, "lab/net.py:forward")
    allocator.alloc(2048)
    sites = bytes_by_site(read(allocator.snapshot()).at_peak)
    assert (sites[BEFORE_HISTORY], sites[AUTOGRAD]) == (512, 2048)


def test_the_innermost_frame_of_the_program_is_charged(read):
    allocator = Allocator()
    native = {"filename": "??", "name": "torch::unwind::unwind()", "line": 0}
    path = ["lab/loop.py:main", "lab/net.py:forward", "stepdiff/probe/no_gpu.py:to", "torch/a.py:f"]
    allocator.alloc(512, *path).frames.insert(0, native)
    allocator.alloc(1024, "torch/distributed/fsdp/hooks.py:post_backward")
    allocator.alloc(2048).frames.append(native)
    allocator.events[1]["frames"].insert(0, native)
    allocator.events[3]["frames"].append(native)
    assert bytes_by_site(read(allocator.snapshot()).at_peak) == {
        "lab/net.py:forward": 512,
        "torch/distributed/fsdp/hooks.py:post_backward": 1024,
        AUTOGRAD: 2048,
        ROUNDING: 0,
    }


def test_of_several_devices_the_one_with_the_highest_peak_is_read(read):
    small, large = churn(1, actions=20), churn(2)
    raw = small.snapshot()
    raw["segments"] += [segment | {"device": 2} for segment in large.snapshot()["segments"]]
    raw["device_traces"] += [[], large.events]
    snapshot = read(raw)
    assert (snapshot.device, snapshot.peak_allocated_bytes) == (2, large.peak)
    assert ["2 devices" in warning for warning in snapshot.warnings] == [True]


def test_running_out_of_memory_and_lost_events_are_warned_of(read):
    allocator = churn(3)
    allocator.events.append({"action": "oom", "size": 900 * MIB, "device_free": 0})
    allocator.free(allocator.alloc(MIB))
    del allocator.events[-2:]
    out_of_memory, lost = read(allocator.snapshot()).warnings
    assert "900 MiB ran out of memory" in out_of_memory
    assert "disagree" in lost


def test_optimizers_in_a_row_make_one_step_whose_timeline_keeps_its_spike(read):
    allocator = Allocator()
    for step in (1, 2, 3):
        for layer in range(500):
            allocator.free(allocator.alloc(8 * MIB if (step, layer) == (2, 125) else 512))
        for _ in range(2):
            allocator.free(allocator.alloc(512))
            allocator.optimizer_step()
    snapshot = read(allocator.snapshot())
    assert (snapshot.steps, snapshot.peak_step.step) == (3, 2)
    assert snapshot.peak_step.peak.allocated_bytes == 8 * MIB
    assert snapshot.peak_step.peak.position == pytest.approx(0.25, abs=0.002)
    assert len(snapshot.peak_step.points) <= 403


def test_a_peak_during_start_up_is_warned_of(read):
    allocator = Allocator()
    for size in (30, 2, 2):
        allocator.free(allocator.alloc(size * MIB))
        allocator.optimizer_step()
    assert ["start-up" in warning for warning in read(allocator.snapshot()).warnings] == [True]


def test_a_reduced_snapshot_reads_the_same_and_shows_nothing_of_the_machine(tmp_path):
    source = churn(4).save(tmp_path / "a.pickle")
    elsewhere = churn(4, prefix="/home/ann/.local/lib/python3.11/site-packages", first_line=70)
    reduce_snapshot(source, tmp_path / "a.gz")
    reduce_snapshot(elsewhere.save(tmp_path / "b.pickle"), tmp_path / "b.gz")
    reduce_snapshot(tmp_path / "a.gz", tmp_path / "again.gz")
    assert read_snapshot(tmp_path / "a.gz") == read_snapshot(source)
    reduced, *others = ((tmp_path / f"{name}.gz").read_bytes() for name in ("a", "b", "again"))
    assert others == [reduced, reduced]
    assert PREFIX.encode() not in gzip.decompress(reduced)
    assert len(reduced) < source.stat().st_size / 10
