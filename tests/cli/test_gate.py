"""How runs ended, and the one verdict on an upgrade."""

import math
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from logs import argument_list, memory_line, steps_log, warned, write, write_run_folder, write_side

from stepdiff.cli import main

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.32 GiB.\n"
TRACEBACK = 'Traceback (most recent call last):\n  File "t.py", line 1, in f\nValueError: no\n'
ENDINGS = {
    TRACEBACK: "crashed",
    OOM: "out of memory",
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:\n": "crashed",
    "srun: error: n1: task 3: Out Of Memory\n": "crashed",
    "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0.\n": "crashed",
    "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***\n": (
        "timed out"
    ),
    "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7)\n": "crashed",
    "mpirun noticed that process rank 2 with PID 0 exited on signal 9 (Killed).\n": "crashed",
    "[launch.py:325:sigkill_handler] ['python', 't.py'] exits with return code = -9\n": "crashed",
    "Job 'raysubmit_1' failed\n": "crashed",
    "run.sh: line 9: 4242 Killed                  python t.py\n": "crashed",
    # No list has these.
    "command terminated with exit code 137\n": "crashed",
    "[labd] worker 3 received SIGKILL\n": "crashed",
    "FATAL: pod was evicted\n": "crashed",
    "ncclSystemError: System call returned nothing\n": "crashed",
}
HARMLESS = [
    "[rank0]:[W101 00:00:00.0 ProcessGroupNCCL.cpp:1] destroy_process_group() failed\n",
    "n1:7:7 [0] NCCL INFO comm 0x1 rank 0 nranks 8 - Abort COMPLETE\n",
    "Exception ignored in: <function f at 0x1>\n" + TRACEBACK,
    " validation loss at iteration 12 | reconstruction error: 1.250000E+00 |\n",
    "process exited with code 0\n",
]


@pytest.fixture
def gate(stepdiff, a, b):
    def run(status, *more):
        result = stepdiff("compare", a, b, "--json", "--fail-over", "5%", *more, status=status)
        assert bool(result["gate"]["failures"]) == bool(status)
        return result

    return run


@pytest.mark.parametrize("ending", ENDINGS, ids=lambda text: text[:24])
def test_a_run_that_died_fails_the_gate(gate, stepdiff, a, b, ending):
    write(a, steps_log())
    write(b, steps_log(12, planned=40) + ending)
    result = gate(1)
    assert result["status"] == {"a": None, "b": ENDINGS[ending]}
    assert result["summary"].startswith("A run of B") and warned(result, "B: a run")
    assert warned(stepdiff("read", b, "--json"), "a run")


@pytest.mark.parametrize("ending", ["", *HARMLESS], ids=lambda text: text[:24])
def test_a_run_that_stops_short_is_said_to_and_decides_nothing(gate, stepdiff, a, b, ending):
    write_side(a)
    write_side(b, steps=12, planned=40, tail=ending)
    result = gate(0)
    assert result["status"]["b"] is None and warned(result, "stops short after iteration 12 of 40")
    assert result["gate"]["undecided"] == ["a run of B stops short after iteration 12 of 40"]
    assert warned(stepdiff("read", b / "run0.log", "--json"), "stops short")


def test_a_run_stops_short_even_if_it_got_further_than_the_other(compare, a, b):
    write(a, steps_log(20))
    write(b, steps_log(30, planned=90))
    assert warned(compare(), "B: a run stops short")


@pytest.mark.parametrize(
    "log",
    [
        steps_log(after=lambda at: TRACEBACK * (at == 7)),
        steps_log() + "ERROR: could not upload the charts\n",
        steps_log(20, planned=40) + "[exiting program at iteration 20] datetime: 2026-05-08\n",
        steps_log(35, every=10, planned=35),
    ],
    ids=["survived", "after the end", "left on purpose", "no line was due"],
)
def test_these_runs_ended_well(compare, a, b, log):
    write(a, steps_log())
    write(b, log)
    result = compare()
    assert result["status"]["b"] is None and not warned(result, "stops short")


def test_a_death_in_the_launchers_own_file_belongs_to_its_run(gate, a, b):
    write_side(a)
    write_side(b, runs=2)
    write(b / "run2.out", steps_log(12, planned=40, seed=2))
    write(b / "run2.err", "srun: error: n1: task 0: Exited with exit code 1\n")
    assert gate(1)["gate"]["failures"] == ["a run of B failed"]


def test_a_side_that_never_logged_a_step_fails(gate, a, b):
    write(a, steps_log())
    write(b, TRACEBACK)
    result = gate(1)
    assert (result["status"]["b"], result["gate"]["failed"]) == ("crashed", ["status"])


@pytest.mark.parametrize(("in_a", "in_b", "status"), [(1, 4, 1), (1, 2, 1), (1, 1, 0), (2, 1, 0)])
def test_failures_are_counted(gate, a, b, in_a, in_b, status):
    for side, failed in ((a, in_a), (b, in_b)):
        for run in range(4):
            log = steps_log(12, planned=40, seed=run) + OOM if run < failed else steps_log(seed=run)
            write(side / f"run{run}.log", log)
    assert gate(status)["gate"]["undecided"] == ["runs of both sides failed"] * (not status)


def test_a_stored_run_that_failed_counts(gate, a, b):
    for number in range(3):
        write_run_folder(a / str(number), steps_log(), round=number)
        write_run_folder(b / str(number), steps_log(), round=number)
    write_run_folder(b / "3", "", round=3, status="timed out")
    assert gate(1)["status"] == {"a": "ok", "b": "timed out"}


@pytest.mark.parametrize(
    ("times", "status", "undecided"),
    [
        ([100, 101, 100.5], 0, False),
        ([190, 230], 1, False),  # the interval includes 0, but every run is over the limit
        ([90, 130], 0, True),
        ([103], 0, True),
        ([60], 0, False),
    ],
)
def test_step_time(gate, a, b, times, status, undecided):
    write_side(a)
    for seed, ms in enumerate(times):
        write(b / f"run{seed}.log", steps_log(ms=ms, seed=seed))
    assert bool(gate(status)["gate"]["undecided"]) == undecided


def test_slow_steps_that_the_median_hides_fail(gate, a, b):
    write_side(a)
    write_side(b, ms=lambda at: 400 if at % 10 == 0 else 100)
    assert gate(1)["time"]["decided_by"] == "mean"


@pytest.mark.parametrize(("ms", "status"), [(200, 0), (100, 0), (300, 1)])
def test_another_batch_size_never_passes(gate, a, b, ms, status):
    write_side(a)
    write_side(b, ms=ms, batch=128)
    assert gate(status)["gate"]["undecided"] == ["the global batch size differs"] * (not status)


@pytest.mark.parametrize(
    ("memory", "failure"),
    [
        (lambda at: memory_line(at, 4000) + memory_line(at, 1200, rank=8), "on rank 8 is 20.0%"),
        (lambda at: memory_line(at, 4000, reserved=8200), "reserved memory is 100.0%"),
        (lambda at: memory_line(at, 4000, held=2000 + 10 * at), "leaks"),
    ],
)
def test_memory(gate, a, b, memory, failure):
    write_side(a, after=lambda at: memory_line(at, 4000) + memory_line(at, 1000, rank=8))
    write_side(b, after=memory)
    [found] = gate(1)["gate"]["failures"]
    assert failure in found


def test_memory_that_only_one_side_shows_is_undecided(gate, a, b):
    write_side(a, tail=memory_line(2, 1000))
    write_side(b)
    assert gate(0)["gate"]["undecided"] == ["the sides have no like readings of memory"]


@pytest.mark.parametrize(("loss", "status"), [(10, 0), (10.005, 0), (10.02, 1), (float("nan"), 1)])
def test_numbers_fail_compare_only_when_asked(gate, stepdiff, a, b, loss, status):
    write_side(a)
    write_side(b, loss=lambda at: 10 if at < 6 else loss)
    gate(int(math.isnan(loss)))
    found = gate(status, "--same-numbers")["gate"]
    assert (found["failed"], found["undecided"]) == (["accuracy"] * status, [])
    stepdiff("compare", a, b, "--same-numbers", status=status)


def test_numbers_that_were_asked_for_and_are_not_there(gate, a, b):
    write_side(a)
    write_side(b, loss=None, norm=None)
    assert gate(0, "--same-numbers")["gate"]["undecided"] == [
        "the sides have no numbers to compare"
    ]


@pytest.mark.parametrize("first", [1, 6])
def test_nan_losses_in_b_alone_fail(gate, a, b, first):
    write_side(a)
    write_side(b, loss=lambda at: 10 if at < first else math.nan)
    found = gate(1)["gate"]
    assert (found["failures"], found["failed"]) == (["only B has NaN losses"], ["accuracy"])
    write_side(a, loss=lambda at: 10 if at < first else math.nan)
    assert gate(0)["gate"]["undecided"] == ["both sides have NaN losses"]


def test_another_trainers_nan_fails(gate, a, b):
    def log(loss):
        line = "{{{}'global_step/max_steps': '{}/9', 'train_speed(s/it)': 2.0, 'memory(GiB)': 9}}\n"
        return "".join(line.format(loss if at == 5 else "'loss': 2.0, ", at) for at in range(1, 10))

    write(a, log("'loss': 2.0, "))
    write(b, log("'loss': nan, "))
    assert gate(1)["gate"]["failures"] == ["only B has NaN losses"]


def test_skipped_steps_do_not_hide_a_slowdown(gate, a, b):
    write_side(a)
    skips = {"skipped": lambda at: at < 32, "loss": lambda at: None if at < 32 else 10}
    write_side(b, ms=lambda at: 70 if at < 32 else 120, **skips)
    assert gate(1)["gate"]["failures"] == ["step time is 20.0% higher"]


@pytest.mark.parametrize(("first", "every"), [(1, 1), (1, 4), (1001, 1)])
def test_profiled_steps_are_no_slowdown(gate, a, b, first, every):
    window = {"profile_step_start": 10, "profile_step_end": 30}
    head = argument_list(profile=True, use_pytorch_profiler=True, **window)
    run = {"steps": 50, "first": first, "every": every}
    write_side(a, **run)
    write_side(b, head=head, ms=lambda at: 300 if 10 <= at - first < 30 + every else 100, **run)
    result = gate(0)
    assert (result["time"]["verdict"], result["gate"]["undecided"]) == ("same", [])


@pytest.mark.parametrize(
    "log",
    [
        argument_list(profile=True) + steps_log(ms=200),
        argument_list(record_memory_history=True) + steps_log(ms=200),
        steps_log(ms=50, skipped=1, loss=None),
        steps_log(1, ms=1),
    ],
    ids=["profiled", "memory recorded", "all skipped", "only start-up"],
)
def test_a_gate_that_can_judge_nothing_exits_with_2(stepdiff, a, b, log):
    write(a, steps_log())
    write(b, log)
    assert "nothing could be judged" in stepdiff("compare", a, b, "--fail-over", "5%", status=2)


@pytest.mark.parametrize("error", [KeyError("planted"), ModuleNotFoundError("planted", name="x")])
def test_a_crash_of_stepdiff_is_no_verdict(monkeypatch, capsys, error):
    monkeypatch.setattr("stepdiff.workflows.compare.compare", Mock(side_effect=error))
    assert main(["compare", "a", "b", "--fail-over", "5%"]) == 70
    assert "planted" in capsys.readouterr().err


def test_the_text_and_stderr_say_that_it_is_undecided(capsys, a, b):
    write(a, steps_log())
    write(b, steps_log(ms=103))
    assert main(["compare", str(a), str(b), "--fail-over", "5%"]) == 0
    printed = capsys.readouterr()
    assert "The gate is undecided at 5%" in printed.out and "undecided" in printed.err


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("form", ["--json", "--markdown"])
def test_an_output_that_cannot_be_written_is_no_verdict(a, b, form):
    words = ["compare", write(a, steps_log()), write(b, steps_log(ms=200)), "--fail-over", "5%"]
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "stepdiff", *words, form]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and "cannot write" in done.stderr


def test_a_report_that_cannot_be_written_is_no_verdict(stepdiff, a, b):
    write(a, steps_log())
    assert "cannot write" in stepdiff("compare", a, a, "--report", a / "out", status=2)
