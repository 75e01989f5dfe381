"""A run leaves the user's checkpoints, logs and trackers as they were."""

import io
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from toy import make_project

from stepdiff.cli import main

torch = pytest.importorskip("torch")

PRELUDE = """\
import glob, logging, os, shutil, sys, tempfile, threading
from pathlib import Path
import torch, torch.distributed.checkpoint as dcp
state = {"w": torch.ones(2)}
"""
# The parts of other packages that take paths, with their names and signatures.
PACKAGES = {
    "megatron/training/arguments.py": """
        import argparse
        def parse_args(words):
            parser = argparse.ArgumentParser()
            for flag in "micro-batch-size save load tensorboard-dir wandb-project".split():
                parser.add_argument(f"--{flag}")
            for flag in "finetune exit-on-missing-checkpoint use-checkpoint-args".split():
                parser.add_argument(f"--{flag}", action="store_true")
            return parser.parse_args(words.split())
        def validate_args(args, defaults={}):
            vars(args).update(defaults)
            return args
    """,
    "megatron/training/yaml_arguments.py": """
        from types import SimpleNamespace
        def load_yaml(path): return SimpleNamespace(save="real", load="real")
    """,
    "megatron/bridge/training/config.py": """
        from dataclasses import make_dataclass
        def section(**fields): return make_dataclass("Section", fields)(**fields)
        def runtime_config_update(cfg): cfg.seen = cfg.checkpoint.save
    """,
    "megatron/bridge/training/state.py": """
        class GlobalState:
            cfg = property(lambda self: self._cfg, lambda self, cfg: setattr(self, "_cfg", cfg))
    """,
    "safetensors/__init__.py": """
        import io
        def serialize_file(tensor_dict, filename, metadata=None):
            io.FileIO(filename, "w").write(b"weights")
    """,
    "wandb.py": "def init(project=None, dir=None, *, mode=None): return mode",
    "mlflow.py": "def set_tracking_uri(uri): return uri",
    "comet_ml.py": """
        class Experiment:
            def __init__(self, api_key=None, disabled=False): self.disabled = disabled
    """,
    "tensorboardX/writer.py": """
        import os
        class SummaryWriter:
            def __init__(self, logdir=None):
                os.makedirs(logdir, exist_ok=True)
                open(f"{logdir}/events", "w").close()
    """,
}
MEGATRON = "from megatron.training.arguments import parse_args, validate_args\n"
BRIDGE = """
from megatron.bridge.training.config import runtime_config_update, section
from megatron.bridge.training.state import GlobalState
cfg = section(
    checkpoint=section(save="real", load="real", pretrained_checkpoint="base", ckpt_step=5),
    logger=section(tensorboard_dir="tb", mlflow_experiment="x", comet_project="y", log_dir="z"),
    tensor_inspect=section(log_dir="real"),
    profiling=section(record_memory_history=False, memory_snapshot_path="/nemo_run/s.pickle"),
)
"""
REFUSED = {
    "torch.save(state, 'model.pt')": "overwrite model.pt",
    "torch.save(state, Path('notes.txt'))": "overwrite notes.txt",
    "try: torch.save(state, 'model.pt')\nexcept BaseException: pass": "overwrite model.pt",
    "torch.save(state, open('weights', 'wb'))": "overwrite weights",
    "torch.save(state, 'link')": "overwrite link",
    "torch.save(state, 'x.tmp'); os.replace('x.tmp', 'model.pt')": "overwrite model.pt",
    "torch.save(state, open('x', 'wb')); Path('x').rename('notes.txt')": "overwrite notes.txt",
    "torch.save(state, 'x.pt'); shutil.copy('x.pt', 'model.pt')": "overwrite model.pt",
    "dcp.save(state, checkpoint_id='sharded')": "overwrite sharded/__0_0.distcp",
    "import safetensors; safetensors.serialize_file({}, 'model.pt')": "overwrite model.pt",
    "Path('real/latest_checkpointed_iteration.txt').write_text('1')": (
        "overwrite real/latest_checkpointed_iteration.txt"
    ),
    "os.rename('model.pt', 'model.old')": "move model.pt",
    "Path('weights').unlink()": "delete weights",
    "shutil.rmtree('real/iter_0000005', ignore_errors=True)": "delete real/iter_0000005",
    "t = threading.Thread(target=os.remove, args=['model.pt']); t.start(); t.join()": (
        "delete model.pt"
    ),
    "os.wait() if os.fork() else torch.save(state, 'model.pt')": "overwrite model.pt",
}
# Each asserts what the script must see, and is paired with a part of what the user is told.
ALLOWED = {
    "saved twice and read back": (
        """
        for _ in range(2): torch.save(state, "new.pt")
        assert os.path.getsize("new.pt") and torch.load("new.pt", mmap=True)["w"].sum() == 2
        shutil.copy2("new.pt", "best.pth")
        assert sorted(glob.glob("*.pt")) == ["model.pt", "new.pt"]
        os.remove("new.pt")
        assert not os.path.exists("new.pt") and "best.pth" in os.listdir()
        """,
        "not kept: checkpoints.",
    ),
    "renamed into place": (
        """
        for _ in range(2):
            with tempfile.NamedTemporaryFile(dir=".", delete=False) as file: torch.save(state, file)
            os.replace(file.name, "state")
            with open("part", "wb") as file: torch.save(state, file)
            os.replace("part", "other")
        assert torch.load("state").keys() == torch.load("other").keys()
        """,
        "checkpoints",
    ),
    "a folder for each step": (
        """
        for step in (6, 7):
            os.makedirs("real/saving")
            Path("real/saving/config.json").write_text("{}")
            torch.save(state, "real/saving/model.bin")
            os.rename("real/saving", f"real/iter_000000{step}")
        shutil.rmtree("real/iter_0000006")
        os.symlink("iter_0000007", "real/latest")
        assert sorted(os.listdir("real/latest")) == ["config.json", "model.bin"]
        assert [one.name[-1] for one in sorted(Path("real").glob("iter_*"))] == ["5", "7"]
        os.makedirs("checkpoints/run")
        Path("checkpoints/run/step.txt").write_text("7")
        shutil.move("notes.txt", "checkpoints/run")
        """,
        "checkpoints",
    ),
    "sharded": (
        """
        for _ in range(2): dcp.save(state, checkpoint_id="fresh")
        dcp.load(loaded := {"w": torch.zeros(2)}, checkpoint_id="fresh")
        assert loaded["w"].sum() == 2
        """,
        "checkpoints",
    ),
    "pretrained weights, and files that are no checkpoints": (
        """
        assert torch.load("model.pt") == torch.load(open("weights", "rb")) == "real"
        torch.save(state, os.devnull)
        with tempfile.TemporaryDirectory(dir=".") as folder:
            torch.save(state, f"{folder}/constants.pt")
            assert not os.system(f"test -f {folder}/constants.pt")
        Path("notes.txt").write_text("notes")
        class Files: exists = os.stat
        assert Files().exists("notes.txt")
        """,
        "",
    ),
    "logs and trackers": (
        """
        import comet_ml, mlflow, wandb, tensorboardX.writer
        logging.basicConfig(filename="train.log", level="INFO", force=True)
        logging.info("step 1")
        for mode in "wa": print("step 1", file=open("train.log", mode), flush=True)
        tensorboardX.writer.SummaryWriter("real")
        assert wandb.init("project", mode="online") == os.environ["WANDB_MODE"] == "disabled"
        assert comet_ml.Experiment("key", False).disabled
        assert "/run/scratch/" in mlflow.set_tracking_uri("databricks")
        """,
        "TensorBoard, logs. These were switched off, to spare the real training: Comet, W&B",
    ),
    "Megatron's flags": (
        MEGATRON + "args = parse_args('--save real --load ./real/ --exit-on-missing-checkpoint"
        " --tensorboard-dir tb --wandb-project llm')\n"
        "assert args.load == args.save and args.save.endswith('/run/scratch/save')\n"
        "assert not (args.exit_on_missing_checkpoint or args.wandb_project)",
        "not kept: save, tensorboard_dir.",
    ),
    "Megatron's pretrained weights": (
        MEGATRON + "assert parse_args('--save real --load real/base').load == 'real/base'\n"
        "assert parse_args('--save real --load real --finetune').load == 'real'\n"
        "args = parse_args('--save real --load real --use-checkpoint-args')\n"
        "assert args.load == 'real' and 'scratch' in validate_args(args).load",
        "save",
    ),
    "Megatron's defaults and YAML": (
        MEGATRON + "from megatron.training.yaml_arguments import load_yaml\n"
        "assert 'scratch' in validate_args(parse_args(''), {'save': 'real'}).save\n"
        "assert 'scratch' in validate_args(parse_args('--save real'), {'load': 'real'}).load\n"
        "assert 'scratch' in load_yaml('gpt.yaml').load",
        "resuming",
    ),
    "Bridge's recipe": (
        BRIDGE + "runtime_config_update(cfg)\n"
        "assert 'scratch' in cfg.seen and cfg.seen == cfg.checkpoint.load\n"
        "assert cfg.checkpoint.pretrained_checkpoint == 'base' and not cfg.checkpoint.ckpt_step\n"
        "assert cfg.logger.mlflow_experiment is cfg.logger.comet_project is None",
        "not kept: save, tensor_inspect.log_dir, tensorboard_dir.",
    ),
    "Bridge under a loop of one's own": (
        BRIDGE + "GlobalState().cfg = cfg\nassert 'scratch' in cfg.checkpoint.save",
        "save",
    ),
}


def real_files():
    torch.save("real", saved := io.BytesIO())
    checkpoints = ("model.pt", "weights", "real/iter_0000005/rank0", "sharded/__0_0.distcp")
    return dict.fromkeys(checkpoints, saved.getvalue()) | {
        "real/latest_checkpointed_iteration.txt": b"5",
        "notes.txt": b"notes",
        "train.log": b"step 5",
    }


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    """By scene: how it ended, its working directory, and what that held before."""
    root = tmp_path_factory.mktemp("scenes")
    scripts = {script: script for script in REFUSED}
    scripts |= {name: textwrap.dedent(script) for name, (script, _) in ALLOWED.items()}
    packages = {name: textwrap.dedent(source).encode() for name, source in PACKAGES.items()}
    before = {}
    for at, (name, script) in enumerate(scripts.items()):
        files = packages | {f"work/{path}": content for path, content in real_files().items()}
        for path, content in (files | {"scene.py": (PRELUDE + script).encode()}).items():
            (root / str(at) / path).parent.mkdir(parents=True, exist_ok=True)
            (root / str(at) / path).write_bytes(content)
        work = root / str(at) / "work"
        (work / "link").symlink_to("model.pt")
        before[name] = work, contents(work)
    subprocess.run(
        [sys.executable, Path(__file__).with_name("outputs_scenes.py"), root], check=True
    )
    return {
        name: (json.loads(work.with_name("result.json").read_text()), work, held)
        for name, (work, held) in before.items()
    }


@pytest.mark.parametrize("script", REFUSED)
def test_a_script_is_stopped_before_it_harms_a_checkpoint(played, script):
    result, work, before = played[script]
    action, path = REFUSED[script].split()
    assert contents(work) == before
    assert result["status"] != 0 and f"could {action} {work / path};" in result["refusal"]


@pytest.mark.parametrize("name", ALLOWED)
def test_a_script_runs_to_its_end_and_leaves_nothing_for_the_next_run(played, name):
    result, work, before = played[name]
    assert (result["error"], result["refusal"], result["status"]) == ("", "", 0)
    assert contents(work) == before
    told = ALLOWED[name][1]
    assert told in " ".join(result["warnings"]) and bool(told) == bool(result["warnings"])


CASE = 'script = "train.py"\nsteps = 4\nrounds = 1\ngib = 0.5\n[arms.baseline]\n[arms.candidate]\n'
TRAIN = """\
import argparse, os
import torch, quick_sgd
parser = argparse.ArgumentParser()
for flag in ("--micro-batch-size", "--save", "--load"):
    parser.add_argument(flag, default="real")
args = parser.parse_args()
assert not os.path.exists(f"{args.load}/weights.pt"), "it would resume"
os.makedirs(args.save, exist_ok=True)
weight = torch.nn.Parameter(torch.ones(4))
optimizer = quick_sgd.SGD([weight], lr=0.1)
while True:
    weight.sum().backward()
    optimizer.step()
    for path in (f"{args.save}/weights.pt", "own.pt"):
        torch.save(weight, path)
"""


def test_real_launches_say_where_outputs_went_or_why_they_stopped(
    tmp_path, monkeypatch, capfd, forked_workers
):
    project = make_project(tmp_path, CASE, TRAIN)
    folder = project.cases / "toy"
    (folder / "real").mkdir()
    (folder / "real/weights.pt").write_text("real")
    monkeypatch.chdir(project.root)
    before = contents(folder)
    check = ["check", "toy", "--world", "cpu", "--purpose", "timing", "--json"]

    assert main([*check, "--report", "out"]) == 0
    out, err = capfd.readouterr()
    result, told = json.loads(out), "scratch folder, which is not kept: checkpoints, save"
    assert result["status"] == {"a": "ok", "b": "ok"} and not result["config"]
    assert told in err and told in (tmp_path / "out/report.md").read_text()
    assert contents(folder) == before and not list(project.local.rglob("scratch"))

    (folder / "own.pt").write_text("real")
    assert main([*check, "--remeasure", "--fail-over", "5%"]) == 2
    assert "could overwrite <project>/cases/toy/own.pt" in capfd.readouterr().err
    assert (folder / "own.pt").read_text() == "real"
