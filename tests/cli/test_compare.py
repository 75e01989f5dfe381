import gzip
import subprocess
import sys

import pytest
import traces
from allocator import Allocator
from logs import (
    BEGINS,
    argument_list,
    iteration_line,
    memory_line,
    training_log,
    warned,
    write,
    write_run_folder,
    write_runs,
)

MIB = 2**20
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.32 GiB.\n"


def test_the_whole_text(stepdiff, a, b):
    write_runs(a, [100, 101, 99], peaks=(900, 1000), lr=0.1)
    write_runs(b, [120, 121, 119], peaks=(1400, 1500), lr=0.2, added=1)
    text, _, advice = stepdiff("compare", a, b).partition("\nTo learn more\n")
    assert text == (
        "B is slower: its step takes 20% more time.\n\n"
        "B's peak memory is 50.0% higher.\n"
        "\n"
        "                                     A            B  change\n"
        "  median step                   100 ms       120 ms  +20% (95% interval +18% to +22%)\n"
        "  mean step                     100 ms       120 ms  +20% (95% interval +18% to +22%)\n"
        "  peak allocated           1,000.0 MiB  1,500.0 MiB  +50.0%\n"
        "  allocated between steps    500.0 MiB    750.0 MiB  +50.0%\n"
        "  reserved                 1,100.0 MiB  1,600.0 MiB  +45.5%\n"
        "  loss                                               equal\n"
        "  grad norm, as logged                               equal\n"
        "  Every log stops after iteration 12 of 1000. Time is from 3 run(s) of A and 3 of B."
        " Memory is the\n  fullest rank's after iteration 2.\n"
        "\n"
        "Arguments and versions that differ\n"
        "         A          B\n"
        "  lr     0.1      0.2\n"
        "  added  not set    1\n"
    )
    assert "--use-pytorch-profiler" in advice and "--record-memory-history" in advice


def test_clean_runs_give_the_contracts_keys_and_no_warning(compare, a, b):
    write_runs(a, [100, 100.2, 99.9])
    write_runs(b, [100.1, 100.3, 100], averaged=True)
    write(a / "notes.txt", "Ran on Tuesday.")
    (a / "weights.bin").write_bytes(bytes(range(256)))
    result = compare()
    assert (result["time"]["verdict"], result["warnings"]) == ("same", [])
    assert result["accuracy"]["first_divergence"] is None
    assert [result[key] for key in ("memory", "time_ledger", "memory_ledger", "config")] == [
        None
    ] * 4


def test_swapping_the_sides_flips_the_signs(stepdiff, a, b):
    write_runs(a, [100, 104, 99], peaks=(900,), lr=1)
    write_runs(b, [120, 117], peaks=(950, 990), lr=2)
    there, back = (stepdiff("compare", *sides, "--json") for sides in ((a, b), (b, a)))
    assert (there["time"]["verdict"], back["time"]["verdict"]) == ("slower", "faster")
    assert there["time"]["interval_ms"] == [-end for end in reversed(back["time"]["interval_ms"])]
    assert there["memory"]["b_bytes"] == back["memory"]["a_bytes"] == 950 * MIB
    assert [(row["a"], row["b"]) for row in there["config"] + back["config"]] == [
        ("1", "2"),
        ("2", "1"),
    ]


def test_one_line_a_side(compare, a, b):
    write(a, iteration_line(5, 2874.5).strip())
    write(b, iteration_line(5, 4900.0).strip())
    result = compare()
    assert [result["time"][key] for key in ("a_ms", "b_ms", "interval_ms", "verdict")] == [
        2874.5,
        4900.0,
        None,
        "slower",
    ]
    assert warned(result, "One run")


@pytest.mark.parametrize(
    "name",
    ["run{run}/rank{rank}.log", "run{run}.node{rank}.txt", "job{run}/attempt_0/{rank}/stdout.log"],
)
def test_the_logs_of_one_launch_are_one_run(compare, a, b, name):
    for side in (a, b):
        for run in (1, 10):
            first = argument_list(lr=side.name[-1]) + BEGINS + memory_line(2, 1000)
            write(side / name.format(run=run, rank=0), first)
            write(side / name.format(run=run, rank=1), training_log(seed=run))
    result = compare()
    assert (result["time"]["runs_a"], result["memory"]["a_bytes"]) == (2, 1000 * MIB)
    assert (len(result["config"]), result["warnings"]) == (1, [])


def test_a_copy_of_a_log_is_not_another_run(compare, a, b):
    write_runs(b, [100, 101])
    write(a / "train.log", training_log())
    (a / "upload.gz").write_bytes(gzip.compress(training_log().encode()))
    assert compare()["time"]["runs_a"] == 1


def test_memory_is_compared_at_the_same_iteration_and_rank(compare, a, b):
    write(a, memory_line(2, 1000) + memory_line(2, 1100, rank=8) + memory_line(2, 5000, rank=16))
    write(b, memory_line(2, 1300) + memory_line(2, 1200, rank=8) + memory_line(9, 4000))
    memory = compare()["memory"]
    assert (memory["a_bytes"], memory["b_bytes"]) == (1100 * MIB, 1300 * MIB)
    write(b, memory_line(9, 4000))
    assert warned(compare(), "different iterations")


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (training_log(batch=128), "global batch size differs"),
        (training_log(world_size=16), "world size differs"),
        ("NVIDIA A100\n" + training_log(), "GPU differs"),
        (training_log(profile=True), "--profile"),
        ("".join(iteration_line(n, 100 + n) for n in range(1, 30)), "drifts"),
        (training_log() + iteration_line(13, loss=None, skipped=1), "skipped 1"),
        (training_log() + iteration_line(13, loss=None), "NaN"),
        (training_log() + training_log(seed=1)[:-900] + iteration_line(3), "restarts"),
        (training_log() + OOM, "out of memory"),
        (OOM, "no step times"),
    ],
    ids=lambda value: value[:26],
)
def test_doubts(compare, a, b, log, words):
    write(a, "NVIDIA H100\n" + training_log(world_size=8))
    write(b, log)
    assert warned(compare(), words)


def test_run_folders_are_compared_within_rounds(compare, a, b):
    for number, ms in enumerate([100, 150, 200]):
        write_run_folder(
            a / str(number),
            training_log(ms),
            round=number,
            args=["--lr", "1"],
            versions={"torch": "2.10"},
        )
        write_run_folder(
            b / str(number),
            training_log(ms * 1.05),
            round=number,
            args=["--lr=1.0", "--x"],
            versions={"torch": "2.1"},
        )
    write_run_folder(a / "profile", training_log(900), purpose="profile", round=0)
    write_run_folder(b / "failed", training_log(900), status="timed out", round=0)
    write_run_folder(b / ".unfinished", training_log(900), round=0)
    result = compare()
    assert (result["time"]["verdict"], result["time"]["method"]) == ("slower", "paired")
    assert result["time"]["change"] == pytest.approx(0.05, abs=1e-3)
    assert [(row["name"], row["a"], row["b"]) for row in result["config"]] == [
        ("torch", "2.10", "2.1"),
        ("x", None, True),
    ]
    assert warned(result, "B: ", "timed out")


@pytest.mark.parametrize(("world", "empty"), [("shared", "time"), ("solo", "accuracy")])
def test_a_world_gives_no_figure_that_it_is_not_valid_for(compare, a, b, world, empty):
    for side in (a, b):
        write_run_folder(side, training_log(peaks=(1, 2)), world=world, ranks=8)
    result = compare()
    assert [key for key in ("time", "memory", "accuracy") if result[key] is None] == [empty]


def test_the_probe_measures_a_script_that_prints_no_megatron_log(stepdiff, compare, a, b):
    for side, ms, cpu in ((a, 10, "x"), (b, 20, "y")):
        rank = {"rank": 0, "step_ms": [ms] * 5, "peak_allocated_bytes": ms * MIB}
        write_run_folder(side, "hello\n", world="cpu", per_rank=[rank], hardware={"cpu": cpu})
    result = compare()
    assert (result["time"]["b_ms"], result["memory"]["b_bytes"]) == (20, 20 * MIB)
    assert warned(result, "hardware differs")
    assert "MiB" not in stepdiff("compare", a, b)


def test_ledgers_take_the_gap_from_the_logs(stepdiff, compare, a, b):
    for side, plant in ((a, None), (b, traces.busy("mini/new.py:check", 1000))):
        recording = traces.training(in_layer=plant)
        write_runs(side, [recording.step_ms] * 3)
        recording.write(side / "profile.gz")
        allocator = Allocator()
        allocator.alloc(4 * MIB, "mini/model.py:build")
        if plant:
            allocator.alloc(MIB // 2, "mini/new.py:keep")
        allocator.save(side / "memory")
    result = compare()
    time, memory = result["time_ledger"], result["memory_ledger"]
    assert time["gap_ms"] == pytest.approx(result["time"]["b_ms"] - result["time"]["a_ms"])
    assert sum(row["delta_ms"] for row in time["rows"]) == pytest.approx(time["gap_ms"])
    assert time["rows"][0]["site"] == "mini/new.py:check"
    assert memory["gap_bytes"] == result["memory"]["b_bytes"] - result["memory"]["a_bytes"]
    assert (memory["rows"][0]["site"], memory["gap_bytes"]) == ("mini/new.py:keep", MIB // 2)
    assert "First suspect for time: mini/new.py:check" in stepdiff("compare", a, b, "--markdown")
    assert stepdiff("read", b / "profile.gz", "--json")["steps"] == 3
    assert stepdiff("read", a / "memory", "--json")["peak_allocated_bytes"] == 4 * MIB


def test_a_script_is_compared_with_a_log_on_what_both_name(compare, a, b):
    write(a, "torchrun t.py --lr 3e-4 --num-layers 4 --data-path x --bf16 --no-bias")
    write(b, training_log(lr=0.0003, num_layers=6, data_path=["x"], bf16=True, seed=1))
    assert [(row["name"], row["b"]) for row in compare()["config"]] == [("num-layers", "6")]


def test_secrets_are_never_printed_and_markdown_names_no_place(stepdiff, a, b):
    for side, n in ((a, 1), (b, 2)):
        script = (
            f"source /home/ann/env.sh\nexport NCCL_SOCKET_IFNAME=gpubox{n}\ntorchrun t.py "
            f'--wandb-api-key hunter2-{n} --opts \'{{"hf_token": "hunter2-{n}"}}\' '
            f"--data s3://ann:hunter2@gpubox/{n} --save /home/ann/{n} --master-addr gpubox{n} "
            f"--extra '--api-key hunter2-{n}' --header 'Authorization: Bearer hunter2-{n}' "
            f"--peer gpubox{n}.example.org --wandb-entity ann{n} --tag '<b>{n}' --num-layers {n}"
        )
        write(side / "run.sh", script)
        write(side / "train.log", training_log(wandb_api_key=f"hunter2-{n}"))
    write_run_folder(b / "x", "", status="crashed", error="gpubox1: no /home/ann/data")
    markdown = stepdiff("compare", a, b, "--markdown")
    outputs = [markdown, stepdiff("compare", a, b), stepdiff("compare", a, b, "--json")]
    outputs += [stepdiff("read", file, *form) for file in a.iterdir() for form in ([], ["--json"])]
    assert "hunter2" not in str(outputs)
    assert not [word for word in ("ann1", "/home", "gpubox", "<b>", a.name) if word in markdown]
    assert "| `num-layers` | 1 | 2 |" in markdown


@pytest.mark.parametrize(
    ("times", "options", "status"),
    [
        ([104, 104.5], {}, 0),
        ([110, 110.5], {}, 1),
        ([90, 130], {}, 0),  # within noise
        ([107], {}, 1),
        ([100, 100.5], {"peaks": (1060,)}, 1),
    ],
)
def test_the_gate(stepdiff, a, b, times, options, status):
    write_runs(a, [100, 100.5], peaks=(1000,))
    write_runs(b, times, **options)
    result = stepdiff("compare", a, b, "--json", "--fail-over", "5%", status=status)
    assert len(result["gate"]["failures"]) == status


def test_the_gate_never_passes_for_want_of_figures(stepdiff, a, b):
    write(a, training_log())
    stepdiff("compare", a, write(b, OOM), "--fail-over", "5%", status=1)
    write(b, "python t.py --a 1")
    assert "needs step times" in stepdiff("compare", a, b, "--fail-over", "5%", status=2)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"Dear all,\n", "no iteration lines"),
        (b"using world size: 32\n", "last node"),
        (b"NVIDIA Tegra Profiler Report \0\1", "Nsight"),
        (bytes(range(256)), "binary"),
        (bytes(257) + b"ustar", "tar archive"),
        (gzip.compress(training_log().encode())[:-20], "cut off"),
        (b'{"traceEvents": [{"ph": "X"', "cut off"),
        (b"#!/bin/sh\nls\n", "no command"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_serve_is_told_why(stepdiff, a, b, content, cause):
    a.mkdir()
    (a / "file").write_bytes(content)
    write(b, training_log())
    for words in (["read", a / "file"], ["compare", b, a / "file"]):
        message = stepdiff(*words, "--json", status=2)
        assert cause in message and str(a / "file") in message and message.count("\n") == 1
    assert str(a) in stepdiff("compare", a, b, status=2)


def test_read_gives_values_as_printed(stepdiff, a):
    write(a, training_log(averaged=True, steps=4, peaks=(2,)) + iteration_line(5, loss=None))
    log = stepdiff("read", a, "--json")
    assert log["iterations"][1]["step_ms"] > 2500
    assert log["iterations"][4] == {
        "iteration": 5,
        "step_ms": 100,
        "lm_loss": None,
        "grad_norm": 1.5,
    }
    assert log["memory"] == [
        {
            "rank": 0,
            "iteration": 1,
            "allocated_bytes": MIB,
            "max_allocated_bytes": 2 * MIB,
            "reserved_bytes": 102 * MIB,
        }
    ]


def test_a_script_may_quote_a_log_and_a_log_its_script(stepdiff, a):
    script = "#!/bin/bash\ntorchrun t.py --a 1\n"
    assert stepdiff("read", write(a, f"{script}#{iteration_line(1)}"), "--json")["kind"] == "launch"
    assert stepdiff("read", write(a, script + training_log()), "--json")["kind"] == "log"


def test_a_log_named_after_its_script_is_a_log(stepdiff, a):
    log = write(a / "train.sh.o123", "using world size: 32\n")
    assert "last node" in stepdiff("read", log, status=2)


def test_a_report_is_written_or_the_missing_extra_is_named(stepdiff, a, b, tmp_path):
    words = ["compare", write_runs(a, [100, 101]), write_runs(b, [120, 121]), "--json", "--report"]
    assert stepdiff(*words, tmp_path / "out")["time"]["verdict"] == "slower"
    assert "B is slower" in (tmp_path / "out" / "report.html").read_text("utf-8")
    code = "import sys; sys.modules['markdown_it'] = None; import stepdiff.__main__"
    done = subprocess.run([sys.executable, "-c", code, *words, tmp_path], capture_output=True)
    assert done.returncode == 2 and done.stderr.endswith(b"install stepdiff[report]\n")


def test_comparing_two_logs_imports_nothing_heavy(a):
    code = (
        "import sys; from stepdiff.cli import main; status = main(['compare', *sys.argv[1:] * 2]);"
        "sys.exit(status + len({'torch', 'scipy', 'matplotlib', 'tree_sitter'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code, write(a, training_log())], check=True)
