import gzip
import json

import pytest
from traces import AUTOGRAD, Recording, training

from stepdiff.analyze.time.ledger import calls_by_site, time_ledger
from stepdiff.read.trace import events as trace_events
from stepdiff.read.trace import read_trace, read_traces, reduce_trace
from stepdiff.read.trace import timeline as trace_timeline
from stepdiff.records.errors import InputError
from stepdiff.report.sections.ledgers.figures import folded


@pytest.fixture
def read(tmp_path):
    def read(content):
        if isinstance(content, Recording):
            content = content.document()
        path = tmp_path / "trace.json"
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_trace(path)

    return read


def microseconds(trace):
    """By innermost frame."""
    totals = {}
    for line in folded(time_ledger([trace], [trace]).stacks[0]).splitlines():
        stack, us = line.rsplit(" ", 1)
        frame = stack.split(";")[-1]
        totals[frame] = totals.get(frame, 0) + int(us)
    return totals


def test_counts_distinct_steps_and_kernels_without_copies(read):
    run = training(kernel_us=100)
    run.launch("Memcpy DtoH", 50, category="gpu_memcpy")
    trace = read(run)
    assert (trace.steps, trace.kernels, trace.rank) == (3, 3 * 17, 0)
    assert trace.kernel_us == pytest.approx(3 * (4 * 3 * (150 + 50) + 100))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent=2).replace("\n", "\r\n").encode(),
        lambda text: json.dumps(json.loads(text), sort_keys=True, separators=(",", ":")).encode(),
        lambda text: text.replace('"args": {}', '"args": {"GB/s": inf, "Group": }').encode(),
        lambda text: text.replace('"args": {}', '"args": {"a": "C:\\x\n\xff"}').encode("latin-1"),
        lambda text: text.replace('"args": {}', '"args": {"a": [{}, {"b": "}, {"}]}').encode(),
        lambda text: text.replace('"n7"', '[{"a": 1}, {"b": 2}]').encode(),
    ],
)
@pytest.mark.parametrize("piece_bytes", [300, 2**20])
def test_reads_the_same_however_saved_and_wherever_cut(read, monkeypatch, save, piece_bytes):
    run = training()
    clean = read(run)
    monkeypatch.setattr(trace_events, "PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(trace_timeline, "_BLOCK", 7)
    assert read(save(json.dumps(run.document()))) == clean


def test_the_order_of_events_does_not_matter(read):
    run = training()
    clean = read(run)
    run.events.reverse()
    assert read(run) == clean


def test_reads_the_categories_of_old_torch(read):
    old = {"cpu_op": "Operator", "user_annotation": "Operator", "kernel": "Kernel"}
    old |= {"cuda_runtime": "Runtime"}
    run = training()
    run.events = [
        event | {"cat": old[event["cat"]], "tid": f"{event['tid']}", "ts": event["ts"] + 1.6e15}
        for event in run.events
        if event["cat"] in old
    ]
    trace = read(run)
    assert (trace.steps, trace.kernels, trace.python_stacks) == (3, 51, False)
    assert calls_by_site([trace])["(aten::gemm)"] == 4


def test_reads_the_bare_list_of_the_autograd_profiler(read):
    event = '{"name": "%s", "ph": "X", "ts": %d, "dur": %d, "tid": 1, "pid": "%s functions"}, '
    events = event % ("mm", 0, 30, "CPU") + event % ("mm", 5, 20, "CUDA")
    trace = read(f"[{events}]".encode())
    assert (trace.steps, trace.kernels, trace.kernel_us) == (0, 1, 20)


def test_without_markers_the_optimizer_counts_the_steps(read):
    run = training(steps=4)
    run.events = [event for event in run.events if "ProfilerStep" not in event["name"]]
    trace = read(run)
    assert (trace.steps, trace.counted_steps) == (0, 4)
    assert trace.step_us == pytest.approx(run.step_ms * 1000, rel=0.001)


def test_an_empty_last_marker_is_no_step(read):
    run = training()
    true_ms = run.step_ms
    with run.step():
        run.work(10)
    trace = read(run)
    assert (trace.steps, trace.counted_steps) == (4, 3)
    assert trace.step_us == pytest.approx(true_ms * 1000)


def test_a_builtin_that_never_returns_ends_with_its_caller(read):
    run = Recording()
    with run.call("app/a.py:main"), run.step():
        with run.call("app/a.py:first"):
            run.work(100)
            opened = run.now
            run.work(50)
        with run.call("app/a.py:second"):
            run.work(700)
        run.work(2000)
    run.add("python_function", "<built-in function lost>", opened, run.now - opened)
    assert microseconds(read(run)) == {
        "app/a.py:first": 100,
        "<built-in function lost>": 50,
        "app/a.py:second": 700,
        "app/a.py:main": 2000,
    }


def test_a_long_run_of_builtins_that_never_return(read):
    run, starts = Recording(), []
    with run.step():
        with run.call("app/a.py:loop"):
            for _ in range(6000):
                starts.append(run.now)
                run.work(1)
        with run.call("app/a.py:after"):
            run.work(700)
    for start in starts:
        run.add("python_function", "<built-in function lost>", start, run.now - start)
    owners = microseconds(read(run))
    assert (owners["<built-in function lost>"], owners["app/a.py:after"]) == (6000, 700)


def test_each_instant_has_one_owner(read):
    run = training()
    assert any(event["tid"] == AUTOGRAD for event in run.events)
    run.add("python_function", "app/loader.py(3): fetch", run.now - 30_000, 20_000, tid=555)
    owners = microseconds(read(run))
    assert sum(owners.values()) == pytest.approx(run.step_ms * 1000, abs=15)
    assert owners["mini/shard.py:reduce_hook"] == pytest.approx(8 * 250, abs=3)
    assert "app/loader.py:fetch" not in owners


def test_a_pause_in_one_step_is_left_out_but_occasional_work_is_not(read):
    run = Recording()
    for step in range(3):
        with run.step():
            with run.call("app/a.py:steady"):
                run.work(90_000 if step == 1 else 1000)
            if step == 2:
                with run.call("app/a.py:occasional"):
                    run.work(3000)
    owners = microseconds(read(run))
    assert owners["app/a.py:occasional"] == pytest.approx(owners["app/a.py:steady"], rel=0.01)


def test_time_without_a_core_is_taken_from_the_calls_that_it_stretched(read):
    run = Recording()
    for step in range(3):
        with run.step():
            for call in range(20):
                with run.call("app/a.py:short"):
                    run.work(50 + 4000 * (call == step))
            with run.call("app/a.py:long"):
                run.work(3000)
    assert microseconds(read(run))["app/a.py:short"] == pytest.approx(5000, abs=5)
    trace = read(run.document() | {"stepdiff_preempted_ns": 3 * 4_000_000})
    expected = {"app/a.py:short": 1000, "app/a.py:long": 3000}
    assert microseconds(trace) == pytest.approx(expected, abs=5)
    assert trace.step_us == pytest.approx(4000, abs=5)


def test_only_communication_with_no_compute_beside_it_is_exposed(read):
    run = Recording()
    with run.step(), run.call("app/a.py:main"):
        run.launch("ncclDevKernel_AllGather", 1000, stream=20)
        run.launch("gemm", 600)
        run.work(2000)
    gpu = read(run).gpu
    assert (gpu.compute_us, gpu.exposed_communication_us) == pytest.approx((600, 400))


def test_overlapping_gloo_collectives_are_waited_for_once(read):
    run = Recording()
    with run.step(), run.span("cpu_op", "c10d::allreduce_"):
        run.add("user_annotation", "gloo:all_reduce", run.now + 100, 500, tid=201)
        run.add("user_annotation", "gloo:all_gather", run.now + 400, 500, tid=202)
        run.work(2000)
    assert read(run).waiting_us == 800


def test_a_reduced_trace_is_equal_repeatable_and_scrubbed(tmp_path):
    source = training(prefix="/home/ada/venv/lib/python3.12/site-packages/").write(tmp_path / "t")
    first, second = tmp_path / "first.gz", tmp_path / "second.gz"
    reduce_trace(source, first)
    reduce_trace(first, second)
    assert read_trace(first) == read_trace(source)
    assert first.read_bytes() == second.read_bytes()
    text = gzip.decompress(first.read_bytes())
    assert b"mini/model.py:attend" in text
    assert not any(word in text for word in (b"/home", b"ada/", b"site-packages", b"n7", b"0x7f"))


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_many_ranks_keep_their_order_and_a_bad_one_is_named(tmp_path):
    paths = [training(rank=rank).write(tmp_path / f"{rank}.json.gz") for rank in range(4)]
    assert [trace.rank for trace in read_traces(paths)] == [0, 1, 2, 3]
    paths[2].write_text("{")
    with pytest.raises(InputError, match=r"2\.json\.gz"):
        read_traces(paths)


WHOLE = json.dumps(training().document()).encode()
NESTED = [{"ph": "X", "name": "f", "ts": at, "dur": 20_000 - 2 * at} for at in range(6000)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (WHOLE[: len(WHOLE) // 2], "cut off"),
        (WHOLE[: WHOLE.rindex(b"}, {") + 1], "cut off"),
        (gzip.compress(WHOLE)[:-200], "cut off"),
        (WHOLE[:5000] + b"\0" * 512 + WHOLE[5512:], "corrupt"),
        (b'{"a": 1}', "no traceEvents"),
        (b'{"traceEvents": []}', "none of the PyTorch profiler's events"),
        (b'{"traceEvents": [{"ph": "X", "ts": "soon"}]}', "corrupt"),
        (b'{"traceEvents": [{"ph": "X", "ts": "nan"}]}', "not a number"),
        (b'{"traceEvents": [{"ph": "X", "ts": 1}]}', "no time passes"),
        (b'{"traceEvents": [{"a": ' + b"[" * 200_000, "nested too deeply"),
        ({"traceEvents": NESTED}, "nested more than"),
        (b'{"stepdiff_trace": 1, "steps"', "reduced trace that is cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_with_the_file_and_the_cause(read, content, cause):
    with pytest.raises(InputError, match=rf"trace\.json: .*{cause}"):
        read(content)


@pytest.mark.parametrize("limit", ["MAX_EVENTS", "MAX_NAMES", "MAX_PIECE_BYTES"])
def test_refuses_past_a_limit(read, monkeypatch, limit):
    monkeypatch.setattr(trace_events, "PIECE_BYTES", 64)
    monkeypatch.setattr(trace_events, limit, 10)
    with pytest.raises(InputError, match=r"more than 10 |no whole event"):
        read(WHOLE)


def test_too_many_events_are_refused_before_the_rest_is_decoded(read, monkeypatch):
    monkeypatch.setattr(trace_events, "MAX_EVENTS", 100_000)
    sound, corrupt = b'{"ph": "X"}, ', b'{"ph": "X" "dur"}, '
    with pytest.raises(InputError, match="more than 100,000 events"):
        read(b"[" + 50_000 * sound + 51_000 * corrupt + b"{}]")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_events_that_a_sample_misses_are_refused_all_the_same(read, monkeypatch, pack):
    monkeypatch.setattr(trace_events, "MAX_EVENTS", 100_000)
    sparse = b'{"ph": "X"},' + b" " * 2**20
    with pytest.raises(InputError, match="more than 100,000 events"):
        read(pack(b"[" + sparse + 101_000 * b'{"ph": "X"}, ' + b"{}]"))


def test_refuses_a_reduced_trace_whose_tree_has_a_cycle(read, tmp_path):
    reduce_trace(training().write(tmp_path / "whole"), tmp_path / "reduced")
    reduced = json.loads(gzip.decompress((tmp_path / "reduced").read_bytes()))
    reduced["tree"]["parent"][1] = 2
    with pytest.raises(InputError, match="columns do not agree"):
        read(reduced)
