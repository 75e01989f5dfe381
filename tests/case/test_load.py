from pathlib import Path

import pytest
from toy import make_project

from stepdiff.case import arm_args, load_case
from stepdiff.case.recipe import drop_flags
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.errors import InputError

SIDES = """
[arms.baseline]
megatron = "0.14.0"
[arms.candidate]
megatron = "0.16.0"
"""
SCRIPT = 'script = "train.py"\n'


def load(tmp_path, text):
    return load_case(make_project(tmp_path, text).cases / "toy")


def test_five_lines_make_a_case_with_a_control(tmp_path):
    case = load(tmp_path, SCRIPT + SIDES)
    assert [(arm.role, arm.version) for arm in case.arms.values()] == [
        ("baseline", "0.14.0"),
        ("candidate", "0.16.0"),
        ("control", "0.14.0"),
    ]


def test_arms_and_settings_inherit(tmp_path):
    text = """
        args = '''--fsdp --strategy a b \\
                  --name "two words"'''
        [settings.small]
        args = "--layers 2"
        without = "--name"
        [arms.baseline]
        [arms.candidate]
        megatron = "0.16.0"
        args = "--version 2"
        env = { A = 1 }
        [arms.plain]
        without = "--strategy --version"
        env = { B = "x" }
    """
    case = load(tmp_path, SCRIPT + text)
    plain, full, small = case.arms["plain"], case.settings["full"], case.settings["small"]
    assert (plain.follows, plain.versions[MEGATRON]) == ("candidate", "0.16.0")
    assert plain.env == {"A": "1", "B": "x"}
    assert arm_args(full, plain) == ["--fsdp", "--name", "two words"]
    assert (
        " ".join(arm_args(small, case.candidate)) == "--fsdp --strategy a b --layers 2 --version 2"
    )


def test_a_dropped_flag_takes_its_values_and_no_more():
    args = ["--lr", "-1", "-v", "--keep", "3", "--lr=2", "model.size=4", "seed=1"]
    assert drop_flags(args, ["--lr", "seed"]) == ["-v", "--keep", "3", "model.size=4"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = SCRIPT + 'args = """\n--a 1\n--b 2\n"""\n' + SIDES
    clean = load(tmp_path, text)
    (clean.folder / "case.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_case(clean.folder) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SIDES, "missing required field `script`"),
        ('script = "none.py"' + SIDES, "script: none.py does not exist"),
        (SCRIPT + "step = 3" + SIDES, "unknown key step (did you mean steps?); allowed: script,"),
        (SCRIPT + "steps = 1" + SIDES, "steps is 1: Expected `int` >= 3"),
        (SCRIPT + 'question = "speed"' + SIDES, "allowed: time, memory"),
        (SCRIPT + SIDES + "[arms.x]\nmegatron = 0.20", "arms.x.megatron is 0.2: Expected `str"),
        (SCRIPT + SIDES + "args = ['--a', 1]", "arms.candidate.args is ['--a', 1]: Expected `str`"),
        (SCRIPT + SIDES + "args = '--a \"b'", "arms.candidate.args: no closing quotation"),
        (SCRIPT + SIDES + "patches = ['x*']", "arms.candidate.patches: no file matches x*"),
        (SCRIPT + SIDES + "[arms.x]\nfollows = 'y'", "allowed: baseline, candidate"),
        (SCRIPT + SIDES + "[arms.control]", "the name control is taken"),
        (SCRIPT + SIDES + '[arms."../x"]', "a name is made of letters"),
        (SCRIPT + "[arms.baseline]", 'exactly one needs role = "candidate"; 0 have it'),
        (SCRIPT + "[arms", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_by_its_key(tmp_path, text, message):
    with pytest.raises(InputError) as refusal:
        load(tmp_path, text)
    assert "case.toml: " in str(refusal.value) and message in str(refusal.value)


@pytest.mark.parametrize("name", ["memory", "latency"])
def test_the_shipped_cases_run_four_arms_and_a_control_by_default(name):
    case = load_case(Path(__file__).parents[2] / "cases" / name)
    quick = sorted(arm.role for arm in case.arms.values() if arm.depth == "quick")
    assert quick == ["baseline", "candidate", "control", "intervention", "reference"]
