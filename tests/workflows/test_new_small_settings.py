import json

import pytest

from stepdiff.case import load_case
from stepdiff.cli import main
from stepdiff.records.launch import parse_flags

MODEL = """--num-layers 32 --hidden-size 4096 --num-attention-heads 32 --seq-length 4096 \\
    --micro-batch-size 1 --global-batch-size 256"""
LAUNCHER = "torchrun --nproc_per_node 8"


@pytest.fixture
def new(tmp_path, monkeypatch, capfd):
    """Gives the case's settings, and what was printed."""

    def new(script):
        (tmp_path / "job.sh").write_text(script)
        assert main(["new", ".", "--script", "job.sh", "--json"]) == 0
        return load_case(tmp_path / "cases/job").settings, json.loads(capfd.readouterr().out)

    monkeypatch.chdir(tmp_path)
    (tmp_path / "run_all.ipynb").touch()
    return new


def test_a_large_model_gets_small_settings_and_every_change_is_listed(new, tmp_path):
    settings, printed = new(f"""{LAUNCHER} --nnodes 4 pretrain_gpt.py {MODEL} --swiglu \\
        --pipeline-model-parallel-size 4 --expert-model-parallel-size 8 --num-experts 64 \\
        --moe-grouped-gemm --data-path /corpus --tokenizer-type Llama2Tokenizer""")
    full, cpu, pair = (parse_flags(settings[name].args) for name in ("full", "cpu", "cpu-ranks"))
    assert (full["hidden-size"], cpu["hidden-size"]) == ("4096", "64")
    assert (cpu["pipeline-model-parallel-size"], cpu["expert-model-parallel-size"]) == ("4", "8")
    assert (pair["pipeline-model-parallel-size"], pair["expert-model-parallel-size"]) == ("2", "1")
    assert [(s.world, s.peers, s.ranks) for s in settings.values()][1:] == [
        ("cpu", "fake", 32),
        ("cpu", "real", 2),
    ]
    assert "hidden-dropout" not in cpu and pair["hidden-dropout"] == "0"
    assert settings["cpu"].note.endswith("for want of a GPU: --moe-grouped-gemm.")
    lines = (tmp_path / "cases/job/case.toml").read_text().splitlines()
    comments = " ".join(line for line in lines if line.startswith("#")).split()
    for name, before, after in (("cpu", full, cpu), ("cpu-ranks", cpu, pair)):
        changed = {f"--{flag}" for flag in before | after if before.get(flag) != after.get(flag)}
        listed = " ".join(printed["changes"][name]).replace(";", "").split()
        assert {word for word in listed if word.startswith("--")} == changed
        assert changed <= {word.rstrip(";") for word in comments}


@pytest.mark.parametrize(
    ("command", "why"),
    [
        (f"pretrain_gpt.py {MODEL} --hidden-size $NO_SUCH_WIDTH", "--hidden-size is not known"),
        (f"pretrain_t5.py {MODEL}", "only Megatron-LM's GPT"),
    ],
)
def test_what_cannot_be_shrunk_is_warned_of(new, command, why):
    settings, printed = new(f"{LAUNCHER} {command}")
    assert list(settings) == ["full"]
    assert [note for note in printed["notes"] if "full size on the CPU" in note and why in note]


@pytest.mark.parametrize(
    ("launcher", "more", "ranks", "note"),
    [
        (LAUNCHER, "", 8, None),
        ("srun python", "", 1, "could not be read"),
        ("torchrun --nproc_per_node gpu", "", 1, "is gpu"),
        (LAUNCHER, "--tensor-model-parallel-size 8 --pipeline-model-parallel-size 2", 16, "raised"),
    ],
)
def test_a_doubtful_rank_count_is_flagged(new, launcher, more, ranks, note):
    settings, printed = new(f"{launcher} pretrain_gpt.py {MODEL} {more}")
    assert settings["full"].ranks == ranks
    flagged = [note in line for line in printed["notes"] if "`ranks`" in line]
    assert flagged == ([True] if note else [])


def test_pwd_is_where_the_script_starts_and_follows_cd(new, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").touch()
    settings, printed = new(f"TOP=$PWD\ncd src\n{LAUNCHER} train.py --a $TOP/a --b $(pwd)/b")
    assert settings["full"].args == ("--a", f"{tmp_path}/a", "--b", f"{tmp_path}/src/b")
    assert printed["unresolved"] == []
