"""An answer is confirmed only if nothing contradicts it, and it stays with its commits."""

import json
from pathlib import Path

import pytest
from toy import git, publish_wheel

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.case import parse_request, requested_cases

CORE = "megatron/core/__init__.py"
LAYERS = """\
def numbers():
    return range({first}, {first} + 2)

def layer(number):
    return width() if number == {first} else 0

def width():
    return {width}

def other():
    return {other}

def extra():
    return sum(map(layer, numbers())) + other()
"""
SWITCHED = """\
def options():
    return {{"{key}": True}}

def is_on():
    return options().get("{key}")

def width():
    return {width}

def extra():
    return width() if is_on() else 0
"""
# Each run takes the next number, even if several start at once.
COUNTING = """\
import os

def count():
    with open(os.environ["STEPDIFF_TEST_COUNT"], "ab", 0) as file:
        file.write(b".")
        return file.tell()
"""


def functions(found):
    return sorted(site.rpartition(":")[2] for site in found["sites"])


def extra(*lines):
    return (
        "def extra():\n    size = 1\n" + "".join(f"    {x}\n" for x in lines) + "    return size\n"
    )


@pytest.mark.parametrize(
    ("old", "new", "causes"),
    [
        (
            LAYERS.format(first=0, width=1, other=0),
            LAYERS.format(first=1, width=50, other=0),
            ["width"],
        ),
        (
            LAYERS.format(first=0, width=1, other=0),
            LAYERS.format(first=5, width=50, other=0),
            ["width"],
        ),
        (
            LAYERS.format(first=0, width=1, other=0),
            LAYERS.format(first=5, width=50, other=30),
            ["other", "width"],
        ),
        (SWITCHED.format(key="fuse", width=1), SWITCHED.format(key="fused", width=50), ["width"]),
    ],
    ids=["renumbered", "dead in the baseline too", "beside a second cause", "renamed"],
)
def test_half_of_a_harmless_change_is_not_the_cause(played, old, new, causes):
    played.commit(old)
    played.commit(new)
    found = played.explain()
    assert found["confirmed"] and functions(found) == causes
    assert found["closes"] == found["added"]["share"] == 1


def test_a_switch_that_needs_the_code_behind_it_is_confirmed(played):
    source = "def is_on():\n    return {}\n\ndef extra():\n    return {}\n"
    played.commit(source.format(False, 0))
    played.commit(source.format(True, "50 * is_on()"))
    found = played.explain()
    both = [*found["sites"], *found["added"]["along_with"]]
    assert found["confirmed"] and sorted(both) == [f"{CORE}:extra", f"{CORE}:is_on"]


def test_a_statement_that_moved_is_put_back_and_not_left_out(played):
    source = "def extra():\n    made = []\n    {}\n    for _ in range(50):\n        len(made)\n"
    source += "        {}\n    return len(made)\n"
    played.commit(source.format("made.append(1)", ""))
    played.commit(source.format("", "made.append(1)"))
    found = played.explain()
    git(played.repository, "apply", found["patch"])
    assert found["confirmed"] and (played.repository / CORE).read_text().count("made.append") == 1


@pytest.mark.parametrize("failing", ["count() <= 2", "count() % 2"])
def test_a_failure_that_comes_and_goes_is_not_confirmed(played, failing):
    played.commit(COUNTING + extra())
    played.commit(COUNTING + extra(f"assert not ({failing})"))
    found = played.explain("--on", "status")
    assert found["worse"] and not found["confirmed"] and found["patch"] is None
    assert "behaved differently" in found["notes"][0]


def test_a_peak_that_comes_and_goes_is_not_confirmed(played):
    played.commit(COUNTING + extra())
    played.commit(COUNTING + extra("size += 50 * (count() <= 2)"))
    found = played.explain()
    assert found["worse"] and not found["confirmed"]


def test_a_failure_that_comes_and_goes_is_not_bisected(played):
    played.commit(COUNTING + extra())
    played.commit(other="")
    played.commit(COUNTING + extra("assert count() > 1"))
    words = "--good", "old", "--bad", "main", "--on", "status"
    assert "comes and goes" in played.say("bisect", *words, status=2)


@pytest.mark.parametrize(
    ("first", "last", "is_the_firsts"),
    [
        ("size += 50", "size += 51", False),
        ("size += 50", "size += 50", False),
        ("size += 50", None, True),
    ],
    ids=["another line", "the same line again", "not reverted"],
)
def test_a_commit_is_named_only_if_its_lines_survive(played, first, last, is_the_firsts):
    played.commit(extra())
    opening = played.commit(extra(first))
    for number in range(7):
        played.commit(other=f"N = {number}\n")
    played.commit(extra() if last else extra(first, "len([])"))
    latest = played.commit(extra(last or first))
    found = played.explain()
    assert found["confirmed"] and found["commit"] in (
        [opening] if is_the_firsts else [latest, None]
    )


def test_an_answer_stays_with_its_commits(played):
    def shown():
        request = parse_request()
        case = requested_cases(played.project, request)[0]
        return [str(one.record) for one in Findings(played.project, case, request).culprits]

    old = played.commit(extra())
    played.commit(extra("size += 50"))
    first = played.explain()
    patch = Path(first["patch"]).read_bytes()
    assert shown() == [first["record"]]

    # The two sides change places, so the set of their commits is the same.
    git(played.repository, "tag", "-f", "old")
    git(played.repository, "reset", "-q", "--hard", old)
    played.say("run", "--purpose", "snapshot")
    assert shown() == []
    second = played.explain()
    assert second["worse"] is False and shown() == [second["record"]]
    assert Path(first["patch"]).read_bytes() == patch


def test_measuring_again_sets_the_earlier_answer_aside(played):
    played.commit(extra())
    played.commit(extra("size += 50"))
    patch = Path(played.explain()["patch"]).read_bytes()
    assert not played.explain("--remeasure", "--minutes", "0")["confirmed"]
    (earlier,) = played.project.local.glob(".superseded/toy/*.json")
    assert json.loads(earlier.read_text())["confirmed"]
    assert earlier.with_suffix(".patch").read_bytes() == patch


def test_a_bisection_stays_when_its_branch_moves(played):
    played.commit(extra())
    played.commit(extra("size += 50"))
    first = played.bisect()
    played.commit(other="")
    assert played.bisect()["record"] != first["record"] and Path(first["record"]).is_file()


def test_an_argument_that_the_baseline_needs_to_start_is_not_called_the_cause(played):
    source = "import sys\n\ndef check():\n    {}\n\ndef extra():\n    check()\n    return {}\n"
    cost = "0 if '--overlap' in sys.argv else 50"
    played.commit(source.format("assert '--overlap' in sys.argv", cost))
    played.commit(source.format("pass", cost))
    played.give_the_baseline('args = "--overlap"')
    assert played.explain()["setting"] == "--overlap"
    text = played.say("explain")
    assert (
        f"The cause is the edit to {CORE}:check, when the candidate runs without --overlap." in text
    )
    assert "In the baseline without --overlap and with no other change, the run fails" in text


def test_between_releases_no_mixture_is_run_that_leaves_a_name_undefined(played):
    def release(module, size):
        helpers = [f"def helper{n}():\n    return {module}.__name__\n\n" for n in range(12)]
        calls = "".join(f"    helper{n}()\n" for n in range(12))
        return {
            CORE: f"import {module}\n\n{''.join(helpers)}def extra():\n{calls}    return {size}\n"
        }

    publish_wheel(played.index, "0.1", release("math", "int(math.e)"))
    publish_wheel(played.index, "0.2", release("stat", 50))
    found = played.explain("--baseline", "0.1", "--candidate", "0.2")
    assert found["confirmed"] and found["sites"] == [f"{CORE}:extra"]
    assert all(run.ok for run in played.runs)


def test_between_releases_the_tags_are_bisected_if_the_clues_lead_nowhere(played):
    def release(harmless, size):
        helpers = "".join(f"def helper{n}():\n    return {harmless}\n\n" for n in range(800))
        return f"{helpers}def extra():\n    return {size}\n"

    for number, source in (("0.1", release(0, 1)), ("0.2", release(1, 50))):
        culprit = played.commit(release(0, 50)) if number == "0.2" else None
        played.commit(source)
        git(played.repository, "tag", f"core_v{number}")
        publish_wheel(played.index, number, {CORE: source, "megatron/training/__init__.py": ""})
    found = played.explain("--baseline", "0.1", "--candidate", "0.2")
    assert (found["confirmed"], found["commit"]) == (True, culprit) and found["trials"] <= 13
    assert json.loads(Path(found["record"]).read_text())["boundary"]["walk"] == "commits"


def test_what_a_cause_needs_to_run_is_no_cause_of_its_own(played):
    """The cause's undoing crashes with an error that points at nothing."""
    source = "def cost():\n    return {}\n\ndef limit():\n    return {}\n\n"
    source += "def check(size):\n    assert size >= limit()\n\ndef other():\n    return {}\n\n"
    source += "def extra():\n    size = cost()\n    check(size)\n    return size\n"
    played.commit(source.format(1, 1, 0))
    played.commit(source.format(50, 50, 1))
    found = played.explain()
    assert found["confirmed"] and functions(found) == ["cost", "limit"]
    assert json.loads(Path(found["record"]).read_text())["causes"] == 1
