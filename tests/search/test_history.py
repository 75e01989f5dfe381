"""`stepdiff history` on a toy with made-up figures."""

import json
import shlex
from pathlib import Path

import pytest
from toy import git, make_project

import stepdiff
from stepdiff.analyze.case_results.findings import Findings
from stepdiff.case import parse_request, requested_cases
from stepdiff.cli import main
from stepdiff.report.outline.report import section

NOTEBOOK = Path(__file__).parents[2] / "notebooks/6_history.ipynb"


def core(peak=0, held=0, more=""):
    return f"""\
RAN = "1 megatron/core/__init__.py"
{more}
def extra():
    return {peak}

def held(step):
    return {held} * 10**7
"""


def follow(played, *words):
    return json.loads(played.say("history", "--from", "old", "--to", "main", "--json", *words))


def test_every_jump_is_found_once_and_an_accepted_one_no_longer_fails(played, capfd):
    played.commit(core())
    unused = [played.commit(unused=f"N = {n}") for n in range(3)]
    rise = played.commit(core(peak=20))
    played.commit(core(peak=20, more="assert False"))
    played.commit(core(peak=20, more="pass"))
    fall = played.commit(core())
    played.commit(core(held=10))
    git(played.repository, "commit", "--amend", "-qm", "Keep a buffer (#77)")
    found = follow(played)
    jumps = [(one["metric"], round(one["change"], 3), one["undone"]) for one in found["jumps"]]
    assert jumps == [
        ("peak memory", 0.1, ["peak memory"]),
        ("peak memory", -0.091, []),
        ("memory between steps", 0.1, []),
    ]
    assert [one["commit"] for one in found["jumps"][:2]] == [rise, fall]
    assert found["jumps"][2]["url"] == "https://github.com/NVIDIA/Megatron-LM/pull/77"
    assert [one["status"] for one in found["points"]].count("crashed") == 1
    assert not {one["commit"] for one in found["points"]} & set(unused)

    made, tomorrow = len(played.runs), played.commit(core(held=10, more="pass"))
    words = "--from", "old", "--to", "main", "--fail-over", "5%"
    assert "fails: memory between steps rises by 10.0%" in played.say("history", *words, status=1)
    assert [run.megatron.commit for run in played.runs[made:]] == [tomorrow]
    played.say("history", *words, "--accept", "#77")
    assert "(#77) (accepted)" in played.say("history", *words)

    assert main([*shlex.split(found["jumps"][0]["command"])[1:], "--json"]) == 0
    assert json.loads(capfd.readouterr().out)["commit"] == rise
    assert main(shlex.split(found["jumps"][2]["command"])[1:]) == 0
    answer = " ".join(capfd.readouterr().out.split())
    assert "Memory between steps changes by +10.0%" in answer and "__init__.py:held" in answer
    assert "the memory between steps changes by -9.1%, which closes 100%" in answer

    cells = json.loads(NOTEBOOK.read_text())["cells"]
    exec("\n".join("".join(c["source"]) for c in cells if c["cell_type"] == "code"), {})
    assert list(stepdiff.history().jumps.accepted) == [False, False, True]
    request = parse_request()
    findings = Findings(played.project, requested_cases(played.project, request)[0], request)
    titles = [block.title for block in section(findings, "history") if hasattr(block, "png")]
    assert titles[0] == "Peak memory has 2 jumps, and ends at 0.0%" and len(titles) == 2


@pytest.mark.parametrize("changed", ["core", "unused"])
def test_equal_code_never_gives_a_jump(played, changed):
    """Each run takes more memory than the one before, whatever its version."""
    count = "import os\nfile = open(os.environ['STEPDIFF_TEST_COUNT'], 'ab', 0)\nfile.write(b'.')"
    played.commit(core(peak="50 * file.tell()", more=count))
    played.commit(**{changed: core(peak="50 * file.tell()", more=f"{count}  # a comment")})
    found = follow(played)
    assert found["jumps"] == [] and "same code differ in peak memory" in found["notes"][0]


def test_a_lower_peak_does_not_hide_a_rise_between_steps(played):
    before, after = played.commit(core(peak=20)), played.commit(core(held=10))
    sides = "--baseline", before, "--candidate", after, "--on", "memory"
    answer = " ".join(played.say("explain", *sides).split())
    assert "less memory at its peak" in answer
    assert "Memory between steps changes by +10.0%" in answer


def test_it_gets_past_a_refused_flag_and_tells_from_where_nothing_runs(played):
    case = played.project.cases / "toy"
    toml = (case / "case.toml").read_text().replace("gib = 1", 'gib = 1\nargs = "--legacy"')
    make_project(played.project.root, toml, (case / "train.py").read_text())
    parser = "import argparse, sys\np = argparse.ArgumentParser()\n{}\n"
    parser += "p.error = lambda why: sys.exit('error: ' + why)\np.parse_args()"
    played.commit(core(more=parser.format("p.add_argument('--legacy', action='store_true')")))
    rise = played.commit(core(peak=20, more=parser.format("")))
    broken = played.commit(core(more="assert False"))
    played.commit(core(more="assert 0"))
    found = follow(played)
    assert [one["commit"] for one in found["jumps"]] == [rise]
    assert found["points"][1]["adapted"] == ["--legacy dropped"]
    assert found["fails_from"]["commit"] == broken
    assert "later version" in played.say("history", "--from", "main", "--to", "old", status=2)
