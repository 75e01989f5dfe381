import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from toy import publish_wheel, use_upstream

from stepdiff.case import Project, load_case
from stepdiff.cli import main
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.run import load_runs
from stepdiff.workflows.new.files import project_files

ROOT = Path(__file__).parents[2]


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A project with no cases yet, which is quicker to make than a copy."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "my prøject/run_all.ipynb", "{}")
    return tmp_path


def write(file, text=""):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file


def add_case(home, script, *options, at="work/job.sh"):
    assert main(["new", "my prøject", "--script", str(write(home / at, script)), *options]) == 0
    return home / "my prøject/cases/job"


def test_a_wheel_makes_the_same_copy_as_the_checkout(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    (info,) = (tmp_path / "site").glob("*.dist-info")
    write(info / "direct_url.json", json.dumps({"url": wheel.as_uri(), "archive_info": {}}))
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    new = [sys.executable, "-m", "stepdiff", "new", "copy"]
    subprocess.run(new, cwd=tmp_path, env=environment, check=True, capture_output=True)

    copy = tmp_path / "copy"
    assert project_files(copy) == project_files(ROOT)
    assert [load_case(folder.parent).name for folder in sorted(copy.glob("cases/*/case.toml"))] == (
        Project(ROOT).case_names
    )
    assert (copy / "run_all.ipynb").read_bytes() == (ROOT / "run_all.ipynb").read_bytes()
    assert os.access(copy / "env/setup.sh", os.X_OK)
    assert f"\nstepdiff[notebooks] @ {wheel.as_uri()}\n" in (copy / "requirements.txt").read_text()


def test_a_copy_leaves_out_what_belongs_to_this_machine(tmp_path):
    kept = ["cases/a/case.toml", "data/a/run/run.json"]
    left = ["data/local/a/run.json", "data/a/.unfinished-1/x", "cases/a/__pycache__/x", "report.md"]
    for name in (*kept, *left):
        write(tmp_path / name)
    assert list(map(str, project_files(tmp_path))) == kept


def test_no_file_is_replaced_and_an_interrupted_copy_is_finished(tmp_path, capfd):
    mine = write(tmp_path / "Makefile", "mine")
    assert main(["new", str(tmp_path)]) == 2
    assert "Makefile: exists" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == [mine] and mine.read_text() == "mine"
    mine.write_bytes((ROOT / "Makefile").read_bytes())
    assert main(["new", str(tmp_path)]) == 0
    assert project_files(tmp_path) == project_files(ROOT)


def test_a_base_install_is_told_how_to_get_papermill(tmp_path, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, "papermill", None)
    assert main(["new", str(tmp_path)]) == 0
    assert "pip install -r requirements.txt\n  papermill" in capfd.readouterr().out


def test_a_script_that_starts_nothing_leaves_nothing(home, capfd):
    assert main(["new", "other", "--script", str(write(home / "job.sh", "echo hello\n"))]) == 2
    assert "job.sh" in capfd.readouterr().err and not (home / "other").exists()


def test_a_case_is_never_replaced(home, capfd):
    add_case(home, "torchrun pretrain_gpt.py --bf16")
    for name, message in (("job", "cases/job exists"), ("../up", "cannot name a case")):
        assert main(["new", "my prøject", "--script", "work/job.sh", "--name", name]) == 2
        assert message in capfd.readouterr().err


def test_an_example_inside_a_megatron_checkout_runs_each_arms_own_script(home):
    write(home / "Megatron-LM/megatron/core/__init__.py")
    write(home / "Megatron-LM/pretrain_gpt.py")
    script = """
        touch ran
        export CUDA_DEVICE_MAX_CONNECTIONS=1 MASTER_PORT=6000 PYTHONPATH=$PWD:extras:$PYTHONPATH
        torchrun --nproc-per-node 4 --nnodes=2 pretrain_gpt.py --micro-batch-size 1 \\
            --save /ckpt --log-interval 100 --profile --save-interval 5
    """
    folder = add_case(home, script, "--baseline", "0.16.0", at="Megatron-LM/examples/gpt/job.sh")
    case, checkout = load_case(folder), str(home / "Megatron-LM")
    full = case.settings["full"]
    assert (full.script, full.workdir, full.ranks) == ("megatron:pretrain_gpt.py", checkout, 8)
    assert " ".join(full.args[2:]) == "--save /ckpt --save-interval 5 --log-interval 1"
    assert full.env.pop("PYTHONPATH").split(":")[0] == f"{checkout}/extras"
    assert full.env == {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    assert (case.baseline.version, case.candidate.versions[MEGATRON]) == ("0.16.0", checkout)
    assert not list(home.rglob("ran"))


def test_what_is_unknown_is_named_and_secrets_are_left_out(home, monkeypatch, capfd):
    monkeypatch.setenv("CORPUS", "/corpus")
    monkeypatch.setenv("WANDB_API_KEY", "from-the-shell")
    write(home / "work/tools/train.py")
    script = """
        export HF_TOKEN=from-the-script CACHE=$NO_SUCH_CACHE/x
        torchrun --nproc_per_node $NO_SUCH_COUNT $NO_SUCH_ROOT/tools/train.py \\
            --data $CORPUS/a --vocab $NO_SUCH_VOCAB --api-key from-a-flag --key2 $WANDB_API_KEY
    """
    folder = add_case(home, script, "--json")
    printed = capfd.readouterr().out
    unresolved = ["NO_SUCH_COUNT", "NO_SUCH_ROOT", "NO_SUCH_VOCAB", "WANDB_API_KEY"]
    assert json.loads(printed)["unresolved"] == unresolved
    assert "CACHE, HF_TOKEN" in printed and "set `ranks`" in printed
    assert "from-" not in printed + (folder / "case.toml").read_text()
    full = load_case(folder).settings["full"]
    assert full.script == str(home / "work/tools/train.py")
    assert full.args[:4] == ("--data", "/corpus/a", "--vocab", "${NO_SUCH_VOCAB}")


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.text("ab -=#\"'\\\t$é[]", min_size=1), min_size=1, max_size=30))
def test_any_arguments_come_back_from_the_case_as_they_were(tmp_path_factory, values):
    home = tmp_path_factory.mktemp("words")
    write(home / "run_all.ipynb")
    words = [word for value in values for word in ("--flag", f"x{value}")]
    quoted = " ".join("'" + word.replace("'", "'\"'\"'") + "'" for word in words)
    script = write(home / "job.sh", f"#!/bin/sh\ntorchrun pretrain_gpt.py {quoted}\n")
    assert main(["new", str(home), "--script", str(script)]) == 0
    assert list(load_case(home / "cases/job").settings["full"].args) == words


OWN_SCRIPT = """\
import os, sys
import torch
import widget

print("saw", open("config.txt").read(), os.environ["FLAVOUR"], widget.VERSION, *sys.argv[1:])
weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
while True:
    weight.square().sum().backward()
    optimizer.step()
"""
OWN_ARMS = """\
[arms.baseline]
pins = ["widget==1.0"]
[arms.candidate]
pins = ["widget==2.0"]
args = "--wide"
env = { FLAVOUR = "sour" }
"""


def test_a_users_own_script_is_timed_with_its_folder_variables_and_pins(home, monkeypatch):
    _, index = use_upstream(monkeypatch, home)
    for version in ("1.0", "2.0"):
        publish_wheel(index, version, {"widget/__init__.py": f"VERSION = {version}"}, "widget")
    write(home / "work/src/train.py", OWN_SCRIPT)
    write(home / "work/src/config.txt", "config")
    script = 'cd "$(dirname "$0")/src"\nFLAVOUR=sweet torchrun train.py small -n 2 lr=1\n'
    file = add_case(home, script) / "case.toml"
    assert len(file.read_text().splitlines()) <= 15
    file.write_text(file.read_text().partition("[arms.")[0] + OWN_ARMS)

    monkeypatch.chdir(home / "my prøject")
    arms = ["--arm", "baseline", "--arm", "candidate"]
    assert (
        main(["run", "job", "--world", "cpu", "--rounds", "1", "--purpose", "timing", *arms]) == 0
    )
    runs = {stored.run.arm: stored for stored in load_runs(Path("data/local/job"))}
    logs = {arm: (stored.folder / "train.log").read_text() for arm, stored in runs.items()}
    assert "saw config sweet 1.0 small -n 2 lr=1\n" in logs["baseline"]
    assert "saw config sour 2.0 small -n 2 lr=1 --wide\n" in logs["candidate"]
    assert all(s.run.ok and len(s.run.per_rank[0].step_ms) == 19 for s in runs.values())
