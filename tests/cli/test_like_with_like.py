"""Files that invite a confident wrong answer."""

import json
import re

import pytest
import traces
from allocator import MIB, Allocator
from logs import memory_line, steps_log, warned, write, write_run_folder, write_side


def ramp(slowdown=1):
    """The batch, and with it the step, grows fourfold after iteration 20."""
    return {
        "batch": lambda at: 16 if at <= 20 else 64,
        "ms": lambda at: slowdown * (250 if at <= 20 else 1000),
    }


@pytest.mark.parametrize(
    ("in_a", "in_b", "slowdown", "verdict"),
    [(100, 15, 2, "slower"), (15, 100, 1, "same"), (100, 30, 0.5, "faster")],
)
def test_runs_of_different_lengths(compare, a, b, in_a, in_b, slowdown, verdict):
    write_side(a, steps=in_a, **ramp())
    write_side(b, steps=in_b, **ramp(slowdown))
    result = compare()
    assert result["time"]["verdict"] == verdict
    assert result["time"]["change"] == pytest.approx(slowdown - 1, abs=0.01)
    assert warned(result, f"from 2 to {min(in_a, in_b)}")


def test_a_resumed_run_is_timed_where_the_other_was(compare, a, b):
    write_side(a, steps=100, ms=lambda at: 100 if at <= 70 else 200)
    write_side(b, first=71, steps=30, ms=200)
    assert compare()["time"]["verdict"] == "same"


def test_log_intervals_need_not_match(compare, a, b):
    write_side(a, steps=100, ms=lambda at: 100 if at <= 40 else 300)
    write_side(b, steps=40, every=10, ms=150)
    assert compare()["time"]["change"] == pytest.approx(0.5, abs=0.01)


def test_steps_at_a_batch_size_that_one_side_lacks_are_not_timed(compare, a, b):
    write_side(a, steps=30, **ramp())
    write_side(b, steps=30, ms=1000)
    result = compare()
    assert (result["time"]["verdict"], round(result["time"]["a_ms"], -1)) == ("same", 1000)
    assert warned(result, "batch size", "not timed")


def test_twice_the_batch_is_not_slower(compare, a, b):
    write_side(a)
    write_side(b, ms=200, batch=128)
    result = compare()
    assert result["time"]["verdict"] == "unsure" and "not comparable" in result["summary"]


def test_one_stub_of_a_run_does_not_cut_the_others_short(compare, a, b):
    write_side(a)
    write_side(b, ms=lambda at: 100 if at < 5 else 150)
    write(b / "stub.log", steps_log(3, seed=9))
    result = compare()
    assert (result["time"]["verdict"], result["time"]["runs_b"]) == ("slower", 3)
    assert warned(result, "1 run(s)", "not timed")


def test_two_runs_in_one_log_are_not_spliced(compare, stepdiff, a, b):
    def peak(mib):
        return lambda at: memory_line(at, mib) * (at % 10 == 0)

    write(a, steps_log(100, after=peak(1000)))
    write(b, steps_log(100, after=peak(3000)) + steps_log(30, 150, seed=1, after=peak(1100)))
    result, read = compare(), stepdiff("read", b, "--json")
    assert result["time"]["change"] == pytest.approx(0.5, abs=0.01)
    assert result["memory"]["b_bytes"] == 1100 * MIB
    assert [line["iteration"] for line in read["iterations"]] == list(range(1, 31))
    assert [line["iteration"] for line in read["memory"]] == [10, 20, 30]
    assert warned(result, "2 runs") and warned(read, "2 runs")


def snapshot(path, spare=0, **sites):
    allocator = Allocator()
    for name, mib in sites.items():
        allocator.alloc(mib * MIB, f"lab/net.py:{name}")
    if spare:
        allocator.reserve(spare * MIB)
    path.parent.mkdir(parents=True, exist_ok=True)
    allocator.save(path)


@pytest.mark.parametrize("name", ["rank{}.pickle", "snapshot_{}.pickle", "rank-{}/mem.pickle"])
def test_snapshots_are_compared_rank_with_rank(compare, a, b, name):
    for side, act in ((a, 30), (b, 70)):
        snapshot(side / name.format(0), embedding=80, act=120)
        snapshot(side / name.format(7), output=80, loss=70, act=act)
    result = compare()
    moved = {row["site"]: row["delta_bytes"] for row in result["memory_ledger"]["rows"]}
    assert {site: size for site, size in moved.items() if size} == {"lab/net.py:act": 40 * MIB}
    assert result["memory"]["ranks"] == [
        {"rank": 0, "a_bytes": 200 * MIB, "b_bytes": 200 * MIB},
        {"rank": 7, "a_bytes": 180 * MIB, "b_bytes": 220 * MIB},
    ]


def test_snapshots_of_different_ranks_say_so(compare, a, b):
    snapshot(a / "rank0.pickle", embedding=80)
    snapshot(b / "rank7.pickle", output=100)
    assert warned(compare(), "different ranks")


def test_a_snapshot_does_not_overrule_another_ranks_log(compare, a, b):
    for side, peak in ((a, 200), (b, 300)):
        snapshot(side / "snapshot.pickle", model=200)
        write_side(side, tail=memory_line(2, 200) + memory_line(2, peak, rank=7))
    result = compare()
    assert (result["memory"]["a_bytes"], result["memory"]["b_bytes"]) == (200 * MIB, 300 * MIB)
    assert warned(result, "higher peak than the snapshots")


def test_a_rank_that_grew_is_named_though_another_is_fuller(compare, a, b):
    for side, peak in ((a, 1000), (b, 1500)):
        write(side, memory_line(2, 4000) + memory_line(2, peak, rank=8))
    assert "On rank 8, the peak of B is 50.0% higher." in compare()["summary"]


def test_a_higher_peak_that_only_one_side_reports_is_not_passed_over(compare, a, b):
    write(a, memory_line(2, 1000))
    write(b, memory_line(2, 1000) + memory_line(2, 2000, rank=8))
    assert "100.0% higher on rank 8" in compare()["summary"]


def test_reserved_memory_that_jumps_is_named(compare, a, b):
    snapshot(a / "s.pickle", model=100, act=100)
    snapshot(b / "s.pickle", model=100, act=90, spare=310)
    result = compare()
    reserved = [result["memory"][f"reserved_{side}_bytes"] for side in "ab"]
    assert reserved == [200 * MIB, 500 * MIB]
    assert "B reserves 150.0% more" in result["summary"] and warned(result, "private pool")


@pytest.mark.parametrize(
    ("held", "mib_a_step"),
    [
        (lambda at: 1000 + 8 * at, 8),
        (lambda at: 1000, 0),
        (lambda at: 1000 if at < 20 else 1400, 0),  # once, as when evaluation begins
        (lambda at: 1000 + 300 * (at % 10 > 0), 0),
    ],
    ids=["leak", "steady", "one-off", "up and down"],
)
def test_a_leak_is_named_though_the_peak_is_the_same(compare, stepdiff, a, b, held, mib_a_step):
    for side, mib in ((a, lambda at: 1000), (b, held)):
        lines = [memory_line(at, 2000, held=mib(at)) for at in range(5, 41, 5)]
        write(side, steps_log() + "".join(lines))
    result = compare()
    assert result["memory"]["leak_b_bytes"] == mib_a_step * MIB
    told = "B may leak" in result["summary"], warned(stepdiff("read", b, "--json"), "leak")
    assert told == (mib_a_step > 0,) * 2


def test_a_leak_in_a_snapshot(compare, a, b):
    for side, kept in ((a, 0), (b, 2)):
        allocator = Allocator()
        allocator.alloc(100 * MIB, "lab/net.py:build")
        for _ in range(5):
            allocator.free(allocator.alloc(40 * MIB, "lab/net.py:forward"))
            for _ in range(kept):
                allocator.alloc(MIB, "lab/net.py:remember")
            allocator.optimizer_step()
        allocator.save(side)
    memory = compare()["memory"]
    assert (memory["leak_a_bytes"], memory["leak_b_bytes"]) == (0, 2 * MIB)


def test_traces_from_different_gpus_say_so(compare, a, b):
    for side, gpu in ((a, "NVIDIA H100 80GB HBM3"), (b, "NVIDIA H100 PCIe")):
        document = traces.training().document() | {"deviceProperties": [{"name": gpu}]}
        write(side, json.dumps(document))
    result = compare()
    assert "different GPUs: NVIDIA H100 80GB HBM3 and NVIDIA H100 PCIe" in result["summary"]
    assert warned(result, "GPU differs")


def test_the_change_in_a_table_is_that_of_its_figures(stepdiff, a, b):
    for number, times in enumerate([(100, 200), (1000, 1000), (100, 190)]):
        for side, ms in zip((a, b), times, strict=True):
            write_run_folder(side / str(number), steps_log(ms=ms), round=number)
    rows = re.findall(r"step +(\S+) ms +(\S+) ms +([-+]\d+)%", stepdiff("compare", a, b))
    assert len(rows) == 2
    for x, y, change in rows:
        assert 100 * (float(y) / float(x) - 1) == pytest.approx(float(change), abs=1)


def test_drift_is_told_of_one_log(stepdiff, a):
    write(a, steps_log(ms=lambda at: 100 + 5 * at))
    assert "drifts" in stepdiff("read", a)


TIMERS = {
    "in a line": lambda t: "time (ms) | " + " | ".join(f"{n}: {ms:.2f}" for n, ms in t) + "\n",
    "max": lambda t: (
        "max time across ranks (ms):\n" + "".join(f"    {n} {'.' * 9}: {ms:.2f}\n" for n, ms in t)
    ),
    "minmax": lambda t: (
        "(min, max) time across ranks (ms):\n"
        + "".join(f"    {n} {'.' * 9}: (1.00, {ms:.2f})\n" for n, ms in t)
    ),
    "all": lambda t: (
        "times across ranks (ms):\n"
        + "".join(f"  {n}:\n     rank  0: 1.00\n     rank  1: {ms:.2f}\n" for n, ms in t)
    ),
}


@pytest.mark.parametrize("form", TIMERS)
def test_timers_split_the_gap_where_there_is_no_trace(compare, stepdiff, a, b, form):
    for side, more in ((a, 0), (b, 30)):
        timers = [("forward-backward", 80 + more), ("forward-compute", 30), ("optimizer", 15)]
        timers += [("backward-compute", 40), ("all-grads-sync", 5 + more), ("evaluate", 900)]
        write_side(side, ms=100 + more, after=TIMERS[form](timers))
    result = compare()
    ledger = result["time_ledger"]
    moved = {row["site"]: row["delta_ms"] for row in ledger["rows"] if not row["noise"]}
    assert moved.pop("(all-grads-sync)") == 30 and abs(sum(moved.values())) < 0.2
    assert sum(row["delta_ms"] for row in ledger["rows"]) == pytest.approx(ledger["gap_ms"])
    assert ledger["gap_ms"] == pytest.approx(result["time"]["b_ms"] - result["time"]["a_ms"])
    assert "all-grads-sync changes most" in result["summary"]
    assert all(
        row["cost_ms"] == row["delta_ms"] and row["formerly"] == [] for row in ledger["rows"]
    )
    assert "Step time by timer" in stepdiff("compare", a, b)
