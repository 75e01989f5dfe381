"""Real launches through torchrun, of a toy training script."""

import contextlib
import errno
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import pytest
from processes import hung_pids, is_gone, wait_until
from toy import TRAIN, commit, core_source, make_project, use_upstream

from stepdiff.case import Request, requested_cases
from stepdiff.cli import main
from stepdiff.measure import runner
from stepdiff.measure.launching import launch
from stepdiff.records.run import load_runs
from stepdiff.workflows.measure import measure_case

CASE = """
script = "train.py"
steps = 4
rounds = 1
gib = 0.5
[arms.baseline]
megatron = "one"
purposes = ["timing"]
[arms.candidate]
megatron = "two"
purposes = ["timing"]
"""
TIMING_ONLY = ["run", "--world", "cpu", "--purpose", "timing"]
SECRET = "correct-horse-battery"


@pytest.fixture
def root(tmp_path, monkeypatch):
    repository, _ = use_upstream(monkeypatch, tmp_path)
    commit(repository, {"megatron/core/__init__.py": core_source(1)}, tag="one")
    commit(repository, {"megatron/core/__init__.py": core_source(2)}, tag="two")
    root = tmp_path / "my prøject"
    root.mkdir()
    monkeypatch.chdir(root)
    return root


def runs_of(project):
    return {stored.run.arm: stored for stored in load_runs(project.local / "toy")}


def contents(folder):
    return {path: path.read_bytes() for path in folder.glob("[!.]*/*")}


def test_a_round_runs_each_arm_in_turn_and_is_then_reused(root, monkeypatch, capfd):
    monkeypatch.setenv("HF_TOKEN", SECRET)
    project = make_project(root, CASE + f'args = "--api-key {SECRET[::-1]} --r 1"\n')
    assert main([*TIMING_ONLY, "--archive", "runs.tar.gz"]) == 0
    assert re.search(r"\[1/3, about \d\d:\d\d left\] baseline", capfd.readouterr().err)

    runs = runs_of(project)
    logs = {arm: (stored.folder / "train.log").read_text() for arm, stored in runs.items()}
    assert {arm: s.run.role for arm, s in runs.items()} == {arm: arm for arm in runs}
    assert {s.run.status for s in runs.values()} == {"ok"}
    assert len({s.run.round for s in runs.values()}) == 1
    assert "answer 1 from <overlay>/megatron/core" in logs["control"]
    assert "answer 2" in logs["candidate"] and "'--r', '1'" in logs["candidate"]
    candidate = runs["candidate"].run
    assert candidate.megatron.url == "https://github.com/NVIDIA/Megatron-LM"
    assert len(candidate.megatron.commit) == 40
    assert len(candidate.per_rank[0].step_ms) == 3

    timed = [
        [float(at) for at in re.findall(r"step [1-9] at (\S+)", logs[arm])]
        for arm in ("baseline", "candidate", "control")
    ]
    assert timed[0][-1] < timed[1][0] and timed[1][-1] < timed[2][0]

    stored = contents(project.local / "toy")
    for private in (SECRET, SECRET[::-1], str(root.parent), sys.prefix):
        assert not any(private.encode() in data for data in stored.values())

    assert main(TIMING_ONLY) == 0
    assert contents(project.local / "toy") == stored

    assert main(["keep", "runs.tar.gz"]) == 0
    assert [s.run for s in load_runs(project.data / "toy")] == [s.run for s in runs.values()]


def test_the_next_profile_begins_while_a_trace_is_saved(root, monkeypatch):
    saves_slowly = """
import pathlib, sys, time, torch.profiler
export = torch.profiler.profile.export_chrome_trace
def once_both_are_saving(*args):
    pathlib.Path(f"saving-{len(sys.argv)}").touch()
    while len(list(pathlib.Path().glob("saving-*"))) < 2:
        time.sleep(0.05)
    export(*args)
torch.profiler.profile.export_chrome_trace = once_both_are_saving
"""
    case = "timeout_s = 200\n" + CASE.replace("timing", "profile") + 'args = "-x"\n'
    project = make_project(root, case, saves_slowly + TRAIN)
    monkeypatch.setattr(runner, "usable_cores", lambda: 4)
    sides = ["--arm", "baseline", "--arm", "candidate"]
    assert main(["run", "--world", "cpu", "--purpose", "profile", *sides]) == 0
    assert [stored.run.status for stored in runs_of(project).values()] == ["ok", "ok"]
    assert len(list(project.local.glob("toy/*/trace.rank0.json.gz"))) == 2


def test_failures_are_results_and_are_not_repeated(root):
    arms = "".join(f'[arms.{name}]\nargs = "--{name}"\n' for name in ("crash", "oom", "die"))
    project = make_project(root, CASE + arms)
    main([*TIMING_ONLY, "--rounds", "3", "--arm", "crash", "--arm", "oom", "--arm", "die"])
    runs = [stored.run for stored in load_runs(project.local / "toy")]
    assert sorted((run.arm, run.status, run.error) for run in runs) == [
        ("crash", "crashed", "RuntimeError: planted failure"),
        ("die", "crashed", "rank 0 was killed by signal 9"),
        (
            "oom",
            "out of memory",
            "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB",
        ),
    ]


def test_a_shadowed_overlay_fails_the_run(root):
    project = make_project(root, CASE)
    shadow = project.cases / "toy/megatron/core"
    shadow.mkdir(parents=True)
    (shadow / "__init__.py").write_text(core_source(9))
    main([*TIMING_ONLY, "--arm", "baseline"])
    assert runs_of(project)["baseline"].run.status == "wrong version"


def test_a_hung_run_times_out_and_leaves_no_process(root, monkeypatch):
    project = make_project(root, CASE + 'args = "--may-hang"\n')
    (project.cases / "toy/hang").touch()
    real_clock, pids = time.monotonic, project.cases / "toy/pids"
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + 10_000 * pids.exists())
    main([*TIMING_ONLY, "--arm", "candidate"])
    assert runs_of(project)["candidate"].run.status == "timed out"
    wait_until(lambda: all(map(is_gone, hung_pids(project))))


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_series_resumes(root, stop):
    project = make_project(root, CASE + 'args = "--may-hang"\n')
    (project.cases / "toy/hang").touch()
    sides = [*TIMING_ONLY, "--arm", "baseline", "--arm", "candidate"]
    first = subprocess.Popen(
        [sys.executable, "-m", "stepdiff", *sides],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    torchrun, worker, stray = hung_pids(project)
    first.send_signal(stop)
    said = first.communicate()[1].decode()
    wait_until(lambda: is_gone(torchrun) and is_gone(worker) and is_gone(stray))
    assert stop == signal.SIGKILL or "rerun to resume" in said
    assert list(runs_of(project)) == ["baseline"]
    # The unfinished run goes, with its unscrubbed log.
    wait_until(lambda: {path.name for path in project.local.glob("toy/.*")} <= {".inputs"})
    finished = contents(project.local / "toy")

    (project.cases / "toy/hang").unlink()
    assert main(sides) == 0
    runs = runs_of(project)
    assert runs["baseline"].run.round == runs["candidate"].run.round
    assert finished.items() <= contents(project.local / "toy").items()


def test_a_warm_cache_needs_no_network_and_no_usual_port(root, tmp_path):
    project = make_project(root, CASE)
    assert main(["prepare", "--world", "cpu"]) == 0
    shutil.rmtree(tmp_path / "Megatron-LM")
    with contextlib.ExitStack() as taken:
        for port in (29400, 29500):  # torchrun's defaults
            with contextlib.suppress(OSError):  # in use already
                taken.enter_context(socket.create_server(("127.0.0.1", port)))
        assert main([*TIMING_ONLY, "--arm", "candidate", "--offline"]) == 0
    stored = runs_of(project)["candidate"]
    assert stored.run.ok and "answer 2" in (stored.folder / "train.log").read_text()


@pytest.mark.parametrize("cause", [errno.ENOSPC, errno.EDQUOT])
def test_a_rank_that_fills_the_disk_is_no_result(root, monkeypatch, capfd, cause):
    project = make_project(root, CASE, f"import os; raise OSError({cause}, os.strerror({cause}))")
    monkeypatch.setattr(launch, "torchrun_command", lambda job, _: [sys.executable, job.script])
    assert main([*TIMING_ONLY, "--arm", "baseline"]) == 2
    assert f"{os.strerror(cause)}. Finished runs are kept" in capfd.readouterr().err
    assert not list(project.local.glob("toy/*"))


def test_a_full_disk_is_named_and_leaves_no_half_run(root, monkeypatch, capfd):
    def full_disk(run, folder):
        raise OSError(errno.ENOSPC, "No space left on device", str(folder))

    project = make_project(root, CASE)
    monkeypatch.setattr(runner, "save_run", full_disk)
    assert main([*TIMING_ONLY, "--arm", "baseline"]) == 2
    assert "No space left on device. Finished runs are kept" in capfd.readouterr().err
    assert not list(project.local.glob("toy/*"))


def test_two_runners_share_one_data_folder_and_cache(root):
    project = make_project(root, CASE)
    command = [sys.executable, "-m", "stepdiff", *TIMING_ONLY, "--arm", "baseline"]
    runners = [subprocess.Popen(command) for _ in range(2)]
    assert [process.wait() for process in runners] == [0, 0]
    assert {stored.run.status for stored in load_runs(project.local / "toy")} == {"ok"}
    assert len(list((project.cache / "overlays").iterdir())) == 1


def test_auto_falls_back_to_recorded_runs_where_a_named_world_fails(root):
    project = make_project(root, 'needs = ["no_such_engine"]\n' + CASE)
    (project.data / "toy").mkdir(parents=True)
    (case,) = requested_cases(project, Request())
    assert "lacks no_such_engine" in measure_case(project, case, Request()).fallback
    assert main(["run", "--world", "cpu"]) == 2
    assert not project.local.exists()
