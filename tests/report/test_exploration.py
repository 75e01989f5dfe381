"""The frames agree with what was planted, and with the JSON."""

import pytest
from allocator import MIB
from lab import ACTIVATIONS_MIB, BIG_SITE, HELD_MIB, SLOW_SITE, Lab

import stepdiff
from stepdiff.analyze.ledger import Caller
from stepdiff.report.exploration import through


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("project")).everything()
    return stepdiff.explore("toy", project=lab.project.root, world="recorded")


def test_the_ledgers_lead_with_the_planted_sites(found):
    assert found.time_ledger.site[0] == SLOW_SITE
    assert found.time_ledger.delta_ms.sum() == pytest.approx(found.result["time_ledger"]["gap_ms"])
    first = found.memory_ledger.iloc[0]
    assert (first.site, first.delta_bytes, first.share) == (BIG_SITE, 500 * MIB, 0.5)
    assert found.memory_ledger.attrs["measured_with"].startswith("rank 0 of 4 on 1 x H100")


def test_callers_of_any_site(found):
    [row] = found.callers("gather_all", "memory").itertuples()
    assert (row.caller, row.a, row.delta) == ("mini/loop.py:main", 0, 500 * MIB)
    assert found.callers("nowhere").empty


def test_two_paths_through_one_caller_are_told_apart():
    first = ("a/run.py:main", "a/run.py:forward", "a/hook.py:call", "a/buffer.py:view")
    second = (first[0], "a/run.py:backward", *first[2:])
    callers = [Caller(path, 0, 1) for path in (first, second)]
    assert through(first, callers) == "hook.py:call < run.py:forward"
    assert through(second, callers) == "hook.py:call < run.py:backward"


def test_the_arms_are_listed_and_each_figure_names_its_runs(tmp_path):
    lab = Lab(tmp_path)
    lab.big({"old": 0, "new": 500})
    lab.big({"old": 0, "new": 500, "fixed": 0}, world="cpu")
    found = stepdiff.explore("toy", project=tmp_path)
    sources = found.arms.peak_with[["new", "fixed", "rival"]].tolist()
    assert sources == ["one rank on one H100", "one rank on a CPU (scaled down)", ""]
    assert all(f"`{arm}`" in repr(found) for arm in found.arms.index)


def test_steps_memory_and_losses_have_both_arms(found):
    assert found.steps.groupby("arm").size().to_dict() == {"release 1.0": 15, "release 2.0": 15}
    peaks = found.memory_over_step.groupby("arm").allocated_bytes.max() / MIB
    assert peaks.tolist() == [HELD_MIB + ACTIVATIONS_MIB, HELD_MIB + ACTIVATIONS_MIB + 500]
    first = found.losses.query("iteration == 1").loss
    assert first.tolist() == pytest.approx([9 * 1.0001, 9 * 1.0002])


def test_any_two_arms(found):
    fixed = found.between("new", "fixed")
    assert fixed.memory_ledger.delta_bytes[0] == -500 * MIB
    assert fixed.result["time"]["verdict"] == "faster"
    assert found.arms.peak_change["rival"] == 0.5
    with pytest.raises(stepdiff.InputError, match="toy has no arm nwe; allowed: old"):
        found.between(b="nwe")


def test_what_was_not_measured_is_empty(found):
    plain = found.between(b="plain")
    assert plain.steps.empty and plain.time_ledger.empty and not plain.losses.empty
    assert "give no figure" in repr(plain.figure("steps"))


def test_a_figure_displays_itself(found):
    assert "data:image/png" in found.figure("memory over a step")._repr_html_()
