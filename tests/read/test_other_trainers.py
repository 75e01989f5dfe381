"""The step lines of the trainers around Megatron, and Megatron-LM's golden values."""

import json

import pytest
from logs import iteration_line, write

import stepdiff

GIB = 2**30
SECONDS, LOSSES = [20.0, 4.0, 6.0, 5.0], [2.5, 2.25, 2.0, 1.75]


def swift(at, seconds, loss, clock):
    line = {"loss": loss, "grad_norm": 1.5, "iteration": f"{at}/4", "elapsed_time": f"{clock:.0f}s"}
    return str(
        line | {"remaining_time": "9s", "memory(GiB)": 30.5, "train_speed(s/it)": clock / at}
    )


def verl(at, seconds, loss, clock):
    return (
        f"\x1b[36m(TaskRunner pid=4)\x1b[0m step:{at} - train/loss:{loss} - actor/grad_norm:"
        "np.float64(1.5) - perf/max_memory_reserved_gb:30.5 - timing_s/gen:1.0"
        f" - timing_s/step:{seconds} - perf/throughput:7.0"
    )


def slime(at, seconds, loss, clock):
    return (
        f"(Actor pid=7) model.py:5 - step {at}: {{'train/loss': {loss}, 'train/grad_norm': 1.5}}\n"
        f"(Actor pid=7) utils.py:9 - perf {at}: {{'perf/step_time': {seconds}, 'perf/x': 1.0}}"
    )


def nemo(at, seconds, loss, clock):
    bar = f"Epoch 0: :  5%|#  | {at}/4 [01:10<09:00, reduced_train_loss={loss}, grad_norm=1.500,"
    return f"{bar} global_step={at - 1}.000, train_step_timing in s={seconds}]\r" * 2


def titan(at, seconds, loss, clock):
    return "\n".join(
        f"[rank{rank}]:[titan] 2026-04-02 08:00:{clock:02.0f},000 - root - INFO - step: {at:2}"
        f"  loss: {loss:8.5f}  grad_norm:  1.5000  memory: {gib:.2f}GiB(27.10%)  tps: 4,096"
        for rank, gib in enumerate([30.5, 12])
    )


def mlperf(at, seconds, loss, clock):
    entries = [({"train_loss": loss, "grad_norm": 1.5}, {"step": at})]
    entries += [({"train_step_time": seconds}, {"samples_count": 8 * at})]
    return "\n".join(
        ":::MLLOG " + json.dumps({"key": "tracked_stats", "value": value, "metadata": about})
        for value, about in entries
    )


def log_of(trainer, slowdown=1):
    seconds = [SECONDS[0], *(slowdown * time for time in SECONDS[1:])]
    steps = enumerate(zip(seconds, LOSSES, strict=True), 1)
    return "".join(trainer(at, *step, sum(seconds[:at])) + "\n" for at, step in steps)


TRAINERS = [swift, verl, slime, nemo, titan, mlperf]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_steps(tmp_path, trainer):
    log = stepdiff.read_file(write(tmp_path / "x.log", "Starting.\n" + log_of(trainer)))
    steps = log["iterations"]
    assert [(step["iteration"], step["lm_loss"], step["grad_norm"]) for step in steps] == [
        (at, loss, 1.5) for at, loss in enumerate(LOSSES, 1)
    ]
    assert [step["step_ms"] / 1000 for step in steps[1:]] == pytest.approx(SECONDS[1:])
    reserved = {line["max_reserved_bytes"] for line in log["memory"]}
    assert reserved == ({30.5 * GIB} if trainer in (swift, verl, titan) else set())


@pytest.mark.parametrize("trainer", TRAINERS)
def test_start_up_is_not_timed(tmp_path, trainer):
    sides = [write(tmp_path / f"{n}.log", log_of(trainer, n)) for n in (1, 2)]
    time = stepdiff.compare(*sides)["time"]
    assert (time["a_ms"], time["b_ms"]) == pytest.approx((5000, 10000))


def test_a_value_that_is_cut_short_is_not_read(tmp_path):
    text = log_of(verl) + "step:5 - train/loss:1.5 - timing_s/step:1"
    assert stepdiff.read_file(write(tmp_path / "x", text))["iterations"][-1]["step_ms"] != 1000


def test_logs_of_different_trainers_say_so(tmp_path):
    sides = [write(tmp_path / one.__name__, log_of(one)) for one in (verl, titan)]
    assert any("different kinds" in text for text in stepdiff.compare(*sides)["warnings"])


@pytest.mark.parametrize(
    "paste",
    [
        "25.02 `elapsed time per iteration (ms): 812.4`",
        "elapsed time per iteration (s): 0.8124\n",
        "Step Time : 0.8124s GPU utilization: 400.0\n",
    ],
)
def test_a_step_time_pasted_alone(tmp_path, paste):
    [step] = stepdiff.read_file(write(tmp_path / "x", paste))["iterations"]
    assert step["step_ms"] == 812.4


def test_pasted_times_that_could_mean_two_things(tmp_path):
    line = "elapsed time per iteration (ms): {}\n".format
    assert "one run" in stepdiff.read_file(write(tmp_path / "x", line(8) + line(9)))["warnings"][0]
    with pytest.raises(stepdiff.InputError):
        stepdiff.read_file(write(tmp_path / "x", line("1,812.4")))


def test_reserved_memory_within_megatrons_line(tmp_path):
    sides = [
        write(tmp_path / gib, iteration_line(5).replace("| learn", f"| memory(GiB): {gib} | learn"))
        for gib in ("40.0", "60.0")
    ]
    result = stepdiff.compare(*sides)
    assert (result["memory"]["peak_of"], result["memory"]["b_bytes"]) == ("reserved", 60 * GIB)
    assert "peak reserved memory is 50.0% higher" in result["summary"]


@pytest.mark.parametrize("listed", [False, True])
def test_golden_values(tmp_path, listed):
    def metric(*values):
        if listed:
            return {"start_step": 0, "end_step": 10, "step_interval": 5, "values": values}
        return {"values": dict(zip((1, 6), values, strict=True)), "start_step": 1}

    document = {"lm loss": metric(9.5, 9.25), "iteration-time": metric("nan", 0.25)}
    document["mem-max-allocated-bytes"] = metric(4e9, 5e9)
    log = stepdiff.read_file(write(tmp_path / "golden.json", json.dumps(document, indent=1)))
    assert [tuple(step.values()) for step in log["iterations"]] == [
        (1, None, 9.5, None),
        (6, 250, 9.25, None),
    ]
    assert log["memory"][-1]["max_allocated_bytes"] == 5 * 10**9
