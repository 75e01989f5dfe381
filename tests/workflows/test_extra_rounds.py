"""Rounds that go on until step time is decided, and slow steps traced to their function."""

import json

import pytest
from toy import make_project

from stepdiff.case import parse_request, requested_cases
from stepdiff.cli import main
from stepdiff.records.errors import InputError

pytestmark = pytest.mark.usefixtures("forked_workers")

CASE = """
script = "train.py"
{top}
[arms.old]
role = "baseline"
[arms.new]
role = "candidate"
args = "--new"
"""
# The log's times are made up, so that a busy machine cannot change the verdict.
SCRIPT = """\
import gc, os, sys, time
import torch

weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
is_new = "--new" in sys.argv
with open(f"launches-{{is_new}}", "a") as launches:
    launch = launches.tell()
    launches.write("x")

def work():
    time.sleep(0.01)

def seldom():
    {seldom}

for step in range(1, 100):
    work()
    if is_new and step % 10 == 0:
        seldom()
    weight.square().sum().backward()
    optimizer.step()
    print(f" iteration {{step}}/ 20 | elapsed time per iteration (ms): {{{ms}}} |")
"""


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    def run(top, *flags, ms, seldom="pass"):
        make_project(tmp_path, CASE.format(top=top), SCRIPT.format(ms=ms, seldom=seldom))
        sides = "--arm", "old", "--arm", "new"
        assert main(["check", "toy", "--world", "cpu", "--json", *sides, *flags]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    return run


def test_rounds_are_added_until_there_is_a_verdict_or_the_minutes_are_spent(check, monkeypatch):
    monkeypatch.setattr("stepdiff.case.load.ROUNDS", 2)

    def timed_for(minutes):
        flags = "--purpose", "timing", "--timing-minutes", minutes
        time = check("", *flags, ms="100 + is_new * (10, 10.4, 10.2)[launch]")["time"]
        return time["verdict"], time["runs_a"]

    assert timed_for("0.001") == ("unsure", 2)
    assert timed_for("30") == ("slower", 3)
    assert timed_for("30") == ("slower", 3)


def test_slow_steps_are_traced_to_the_function_whose_garbage_is_collected(check):
    litter = "gc.set_threshold(700); kept = [[] for _ in range(600_000)]"
    ms = "400 if is_new and step % 10 == 0 else 100"
    found = check("rounds = 2", "--purpose", "timing", "--purpose", "profile", ms=ms, seldom=litter)
    assert (found["time"]["verdict"], found["time"]["decided_by"]) == ("slower", "mean")
    assert "First suspect for time: train.py:seldom." in found["summary"]
    first = found["time_ledger"]["rows"][0]
    assert (first["site"], first["library_call"]) == ("train.py:seldom", "(garbage collection)")


@pytest.mark.parametrize(
    ("top", "given", "minutes"),
    [
        ("", {}, 3),
        ("", {"timing_minutes": "0.5"}, 0.5),
        ("", {"rounds": 5}, 0),
        ("rounds = 5", {"timing_minutes": 9}, 0),
        ('question = "memory"', {}, 0),
    ],
)
def test_only_a_time_case_without_a_number_of_rounds_goes_on(tmp_path, top, given, minutes):
    project = make_project(tmp_path, CASE.format(top=top))
    (case,) = requested_cases(project, parse_request(**given))
    assert (case.rounds, case.timing_minutes) == (5, minutes)


@pytest.mark.parametrize("value", ["-1", "soon", "nan", True])
def test_minutes_that_are_no_number_are_refused(value):
    with pytest.raises(InputError, match="timing_minutes is"):
        parse_request(timing_minutes=value)
