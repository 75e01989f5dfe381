"""Accuracy at the command line: from logs alone, and as the question of a case."""

import json
from argparse import ArgumentParser
from pathlib import Path

import pytest
from toy import make_project

from stepdiff.case import parse_request, requested_cases
from stepdiff.cli import main
from stepdiff.cli.options import add_request_arguments, selection_from
from stepdiff.records.questions import FINGERPRINTED
from stepdiff.records.run import load_runs
from stepdiff.workflows.measure import plan_case

pytestmark = pytest.mark.usefixtures("forked_workers")

CASE = """
script = "train.py"
question = "accuracy"
steps = 3
[arms.baseline]
[arms.candidate]
args = "forward"
"""
LINE = " iteration {}/9 | elapsed time per iteration (ms): 9.0 | lm loss: {} | grad norm: {} |\n"
LOSSES, NORMS = ["5.0"] * 6, ["0.250"] * 6


def compare(tmp_path, capfd, losses=LOSSES, norms=NORMS, losses_a=LOSSES, norms_a=NORMS):
    """The JSON, and the text."""
    for name, columns in (("a", (losses_a, norms_a)), ("b", (losses, norms))):
        lines = map(LINE.format, range(1, 9), *columns)
        (tmp_path / f"{name}.log").write_text("".join(lines))
    words = ["compare", str(tmp_path / "a.log"), str(tmp_path / "b.log")]
    assert main([*words, "--json"]) == 0
    found = json.loads(capfd.readouterr().out)["accuracy"]
    assert main(words) == 0
    return found, capfd.readouterr().out


def test_a_grad_norm_that_parts_counts_as_a_loss_that_parts(tmp_path, capfd):
    found, text = compare(tmp_path, capfd, norms=["0.250", "0.251", "0.255", "0.250"])
    assert (found["verdict"], found["first_divergence"], found["iterations"]) == ("differs", 3, 4)
    assert "The grad norms part at iteration 3." in text and found["first_difference"] is None


@pytest.mark.parametrize(("norm", "verdict"), [("10.005", "unsure"), ("10.020", "differs")])
def test_from_logs_alone_grad_norms_part_at_a_thousandth(tmp_path, capfd, norm, verdict):
    found, _ = compare(tmp_path, capfd, norms=[norm] * 6, norms_a=["10.000"] * 6)
    assert found["verdict"] == verdict


def test_logs_that_agree_prove_nothing(tmp_path, capfd):
    assert compare(tmp_path, capfd)[0]["verdict"] == "unsure"


@pytest.mark.parametrize("placeholder", ["0.000", "-1.000"])
def test_a_grad_norm_that_was_not_taken_is_no_deviation(tmp_path, capfd, placeholder):
    found, _ = compare(tmp_path, capfd, norms=[placeholder] * 6)
    assert (found["verdict"], found["max_grad_norm_deviation"]) == ("unsure", None)


@pytest.mark.parametrize("in_both", [False, True])
def test_a_nan_loss_is_never_equal(tmp_path, capfd, in_both):
    losses = [*LOSSES[:4], "nan", "nan"]
    found, text = compare(tmp_path, capfd, losses, losses_a=losses if in_both else LOSSES)
    (row,) = (line for line in text.splitlines() if line.strip().startswith("loss"))
    assert "NaN or missing at iteration 5" in row and "equal" not in row
    assert found["first_divergence"] == (None if in_both else 5)


def test_a_case_that_asks_about_accuracy(tmp_path, monkeypatch, capfd):
    script = Path(__file__).parents[1].joinpath("programs/faulty.py").read_text()
    project = make_project(tmp_path, CASE, script)
    monkeypatch.chdir(tmp_path)
    words = ["check", "toy", "--world", "cpu", "--same-numbers", "--report", "out"]
    assert main([*words, "--json"]) == 1
    first = json.loads(capfd.readouterr().out)["accuracy"]["first_difference"]
    assert (first["module"], first["source"]["site"]) == ("blocks.1.mlp", "train.py:forward")
    made = sorted((s.run.arm, s.run.purpose) for s in load_runs(project.local / "toy"))
    assert [run for run in made if run[1] in FINGERPRINTED] == [
        *(("baseline", purpose) for purpose in ("fingerprints", "perturbed", "repeat")),
        ("candidate", "fingerprints"),
    ]
    report = (tmp_path / "out" / "report.md").read_text()
    assert "first in the output of `blocks.1.mlp`" in report.partition("\n## ")[0]
    assert (tmp_path / "out" / "figures" / "toy-answer.png").exists()


def test_any_case_takes_fingerprints_when_they_are_named(tmp_path):
    project = make_project(tmp_path, CASE.replace("accuracy", "memory"))
    request, parser = parse_request(world="cpu"), ArgumentParser()
    add_request_arguments(parser)
    (case,) = requested_cases(project, request)

    def planned(*words):
        (jobs,) = plan_case(project, case, request, selection_from(parser.parse_args(words)))
        return {(job.arm.name, job.purpose) for job in jobs}

    assert {purpose for _, purpose in planned()} == {"timing", "snapshot"}
    assert planned("--purpose", "fingerprints") == {
        *(("baseline", purpose) for purpose in ("fingerprints", "repeat", "perturbed")),
        ("candidate", "fingerprints"),
    }
