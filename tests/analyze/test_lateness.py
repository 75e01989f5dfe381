import gzip
import json

import msgspec
import pytest
from msgspec.structs import replace
from traces import Recording, busy, talking_rank, training

from stepdiff.analyze.time.ledger import time_ledger, time_side
from stepdiff.read.trace import read_trace, reduce_trace
from stepdiff.records.errors import InputError
from stepdiff.records.recordings.trace import COMMUNICATION, COMMUNICATION_OR_LATENESS, LATENESS

OLD, NEW, FORWARD = "mini/shard.py:gather", "mini/buffer.py:allgather", "mini/model.py:forward"
carriers = pytest.mark.parametrize("carrier", ["nccl", "gloo"])


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.json"
    return lambda run: read_trace(run.write(path))


@pytest.fixture(scope="module")
def ranks(read):
    def ranks(site=OLD, own_us=2000, late_us=0, host_us=10_000, **options):
        """Three ranks, of which another one is late in each step."""
        traces = []
        for rank in range(3):
            delays = [late_us * (step == rank) for step in range(3)]
            times = [own_us + late_us - delay for delay in delays]
            hosts = [host_us + delay for delay in delays]
            traces.append(read(talking_rank(rank, [(site, times)], hosts, **options)))
        return traces

    return ranks


def deltas(ledger):
    return {row.site: row.delta for row in ledger.rows if abs(row.delta) > 0.1}


def suspects(ledger):
    return [row.site for row in ledger.suspects()]


@carriers
def test_the_shortest_time_of_each_call_is_its_own_and_the_rest_is_waiting(ranks, carrier):
    found = time_side(ranks(late_us=6000, carrier=carrier)).communication
    assert (found.own_ms, found.waiting_ms, found.untold_ms) == pytest.approx((2, 4, 0), abs=0.01)


def test_waiting_is_no_gpu_work(ranks):
    side = time_side(ranks(late_us=60_000), 12.1)
    assert side.pace == "host"
    assert (side.gpu.busy_ms, side.gpu.idle_ms) == pytest.approx((2.5, 9.6), abs=0.01)


@carriers
@pytest.mark.parametrize("kernel_us", [500, 40_000])
def test_a_collective_that_moved_is_no_suspect(ranks, carrier, kernel_us):
    both = {"own_us": 30_000, "carrier": carrier, "kernel_us": kernel_us}
    found = time_ledger(ranks(OLD, **both), ranks(NEW, **both))
    assert deltas(found) == {}
    assert not found.suspects()
    assert max(abs(row.with_callees_ms) for row in found.rows) < 0.5
    assert [list(side) for side in found.collectives_ms] == [[OLD], [NEW]]


@carriers
def test_the_hosts_ledger_stays_beside_communication_that_fills_the_step(ranks, carrier):
    both = {"own_us": 90_000, "carrier": carrier}
    found = time_ledger(ranks(OLD, **both), ranks(NEW, host_us=16_000, **both))
    assert found.a.pace == "communication"
    assert deltas(found) == pytest.approx({FORWARD: 6}, abs=0.05)
    assert suspects(found) == [FORWARD]


@pytest.mark.parametrize(("carrier", "kernel_us"), [("nccl", 500), ("nccl", 40_000), ("gloo", 500)])
def test_slower_communication_is_a_suspect(ranks, carrier, kernel_us):
    both = {"carrier": carrier, "kernel_us": kernel_us}
    found = time_ledger(ranks(**both), ranks(own_us=9000, **both))
    assert deltas(found) == pytest.approx({COMMUNICATION: 7}, abs=0.05)
    assert suspects(found)[:1] == [COMMUNICATION]


def test_more_waiting_has_a_row_and_is_no_suspect(read):
    a, b = (
        [
            read(talking_rank(rank, [(OLD, [2000 + us * (step != rank) for step in range(3)])]))
            for rank in range(3)
        ]
        for us in (0, 6000)
    )
    found = time_ledger(a, b)
    assert deltas(found) == pytest.approx({LATENESS: 4}, abs=0.05)
    assert not found.suspects()


@pytest.mark.parametrize("wait_us", [3000, 12_000, 60_000])
def test_waits_that_only_the_profiled_step_has_change_no_suspect(read, wait_us):
    def waiting(site, plant):
        def in_layer(run):
            plant(run)
            with run.call(site):
                run.launch("ncclDevKernel_AllGather", wait_us / 4)
                run.sync()

        return [read(training(in_layer=in_layer))]

    plants = [busy("mini/extras.py:planted", us) for us in (10, 1000)]
    step_ms = [training(in_layer=plant).step_ms for plant in plants]
    found = time_ledger(waiting(OLD, plants[0]), waiting(NEW, plants[1]), *step_ms)
    assert suspects(found) == ["mini/extras.py:planted"]
    assert (found.b.pace, found.b.gpu.busy_ms) == ("host", pytest.approx(2.5, abs=0.01))


@pytest.mark.parametrize("ranks_of_a", [1, 3])
def test_one_rank_cannot_tell_waiting_from_transfer_and_says_so(ranks, ranks_of_a):
    found = time_ledger(ranks()[:ranks_of_a], ranks(own_us=9000)[:1])
    assert deltas(found) == pytest.approx({COMMUNICATION_OR_LATENESS: 7}, abs=0.05)
    assert found.b.gpu.busy_ms == pytest.approx(0.5)
    assert any("one rank only" in warning for warning in found.warnings)


def test_a_pipelines_wait_is_not_called_communication(ranks):
    traces = ranks("mini/p2p_communication.py:_communicate")
    found = time_ledger(traces, traces)
    assert (found.a.communication.own_ms, found.a.communication.untold_ms) == (0, pytest.approx(2))
    assert any("Sends, receives" in warning for warning in found.warnings)


def test_the_ranks_of_two_runs_are_not_mixed(ranks):
    found = time_side(ranks(own_us=2000) + ranks(own_us=4000)).communication
    assert (found.own_ms, found.waiting_ms) == pytest.approx((3, 0), abs=0.01)


def test_ranks_without_a_trace_are_named(ranks):
    some = [replace(trace, world_size=8) for trace in ranks()]
    assert any("Not every rank" in warning for warning in time_ledger(some, some).warnings)
    assert not any("Not every rank" in text for text in time_ledger(ranks(), ranks()).warnings)


def test_reduced_traces_without_single_calls_still_blame_no_move(ranks, tmp_path):
    def as_first_stored(trace):
        stored = msgspec.to_builtins(trace)
        for key in ("transfers", "mean_host_us", "steps_host_us", "warnings"):
            del stored[key]
        (tmp_path / "reduced").write_text(json.dumps(stored))
        return read_trace(tmp_path / "reduced")

    a, b = (list(map(as_first_stored, ranks(site, 30_000))) for site in (OLD, NEW))
    found = time_ledger(a, b)
    assert deltas(found) == {}
    assert found.a.communication.own_ms == pytest.approx(30)
    assert any("only the sum" in warning for warning in found.warnings)


def test_a_wait_for_a_core_while_the_gpu_works_does_not_shorten_the_step(tmp_path):
    run = Recording()
    with run.step(), run.call("app/a.py:main"):
        run.operator("c10d::allreduce_", "ncclDevKernel_AllReduce", 9000)
        run.sync()
    path = tmp_path / "trace.json"
    path.write_text(json.dumps(run.document() | {"stepdiff_preempted_ns": 4_000_000}))
    assert read_trace(path).step_us == pytest.approx(9000)


def test_single_calls_survive_reducing_and_corrupt_ones_are_refused(tmp_path):
    source, reduced = (
        talking_rank(0, [(OLD, [1, 2, 3])]).write(tmp_path / "whole"),
        tmp_path / "small",
    )
    reduce_trace(source, reduced)
    assert read_trace(reduced).transfers.exposed_us == [1, 2, 3]
    content = json.loads(gzip.decompress(reduced.read_bytes()))
    content["transfers"]["node"][0] = 10_000
    reduced.write_text(json.dumps(content))
    with pytest.raises(InputError, match="columns do not agree"):
        read_trace(reduced)
