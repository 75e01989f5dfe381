import math
import shutil

import pytest
from allocator import MIB
from lab import BIG_SITE, SLOW_SITE, Lab, recording
from traces import Recording, talking_rank

from stepdiff.analyze.case_results.sweeps import sweep_points
from stepdiff.analyze.evidence import NotTested
from stepdiff.analyze.interventions import call_change, confirmed_sites, effects
from stepdiff.analyze.time.ranks import rank_times, straggler
from stepdiff.analyze.units import Scale, Share


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


def places(sets):
    return [(runs.set.world.name, runs.set.origin) for runs in sets]


def test_amounts_print_in_units_or_as_shares_of_the_baseline():
    size, ratio = Scale("bytes"), Scale("bytes", baseline=2000)
    assert str(size(36.2 * 2**30)) == "36.20 GiB"
    assert (size(MIB) - size(3 * MIB)).signed == "-2.000 MiB"
    assert str(size(3) / size(2) - 1) == "50.0%"
    assert str(ratio(2000) + ratio(1000)) == "150.0% of the baseline's peak"
    assert Share(-0.0001).signed == "0.0%"


def test_the_most_faithful_world_leads_for_each_quantity(lab):
    lab.rounds({"old": 100, "new": 150}, world="cpu", local=True)
    lab.rounds({"old": 100, "new": 110})
    lab.rounds({"old": 4000, "new": 2000}, world="shared")
    found = lab.findings()
    assert places(found.answering("time")) == [("solo", "recorded"), ("cpu", "this machine")]
    assert places(found.answering("memory"))[0] == ("shared", "recorded")
    assert found.answering()[0].time_change("new").value == pytest.approx(0.1, abs=0.005)
    assert places(lab.findings(world="recorded").answering()) == [("solo", "recorded")]


def test_this_machines_node_leads_but_not_one_with_too_few_ranks(lab):
    lab.rounds({"old": 100, "new": 110})
    lab.rounds({"old": 100, "new": 300}, world="node", local=True, ranks=1)
    assert places(lab.findings().evidence) == [("solo", "recorded")]
    lab.rounds({"old": 100, "new": 120}, world="node", local=True)
    assert places(lab.findings().answering())[0] == ("node", "this machine")


def test_a_world_gives_no_figure_that_it_is_not_valid_for(lab):
    lab.rounds({"old": 100, "new": 110}, world="shared")
    lab.rounds({"old": 100, "new": 110})
    shared, solo = lab.findings().evidence
    for figure in (shared.step, shared.time_change, solo.loss_deviation, solo.same_parameters):
        with pytest.raises(NotTested, match="valid"):
            figure("new")


@pytest.mark.parametrize(
    "unlike",
    [{"gpu": "H200"}, {"local": True}, {"versions": {"torch": "9"}}, {"args": ["--other"]}],
)
def test_unlike_runs_are_never_compared(lab, unlike):
    lab.timing("old", 100, round=1)
    lab.timing("new", 150, round=1, **unlike)
    found = lab.findings()
    assert found.answering("time") == found.answering("memory") == []


def test_times_are_never_compared_between_rounds(lab):
    lab.rounds({"old": 100})
    lab.rounds({"new": 150})
    assert lab.findings().answering() == []


def test_runs_of_another_version_or_patch_are_left_out(lab):
    lab.rounds({"old": 100, "new": 150, "fixed": 100})
    assert lab.findings(candidate="3.0").answering() == []
    assert lab.findings(candidate="3.0").other_runs == 6
    lab.write("fix.patch", "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+c\n")
    assert effects(lab.findings().evidence[0]) == []


def test_local_runs_that_were_kept_count_once(lab):
    lab.rounds({"old": 100, "new": 150}, local=True)
    shutil.copytree(lab.project.local / "toy", lab.project.data / "toy")
    assert places(lab.findings().evidence) == [("solo", "recorded")]


def test_only_the_intervention_that_closes_the_gap_confirms_a_site(lab):
    lab.slow({"old": 0, "control": 0, "new": 1000, "rival": 1000})
    assert confirmed_sites(lab.findings().evidence[0]) == {}
    lab.slow({"old": 0, "new": 1000, "fixed": 0})
    runs = lab.findings().evidence[0]
    assert confirmed_sites(runs) == {SLOW_SITE: "fixed"}
    fixed, rival = effects(runs)
    assert (fixed.direction, rival.direction) == ("down", "none")
    assert fixed.gap_share == pytest.approx(1, abs=0.05)
    assert fixed.predicted == pytest.approx(-4, abs=0.3)  # four layers of 1 ms
    calls = call_change(runs, "fixed")
    assert (calls.sites, calls.total) == ([(SLOW_SITE, 4, 0)], -4)


def test_a_patch_that_removes_the_calls_but_saves_nothing_confirms_nothing(lab):
    lab.rounds({"old": 13, "new": 17, "fixed": 17})
    for name, extra in {"old": 0, "new": 1000, "fixed": 0}.items():
        recording(extra).write(lab.add(name, "profile") / "trace.rank0.json")
    runs = lab.findings().evidence[0]
    assert effects(runs)[0].predicted < -3
    assert confirmed_sites(runs) == {}


def test_an_intervention_that_closes_a_sliver_of_the_gap_confirms_nothing(tmp_path):
    lab = Lab(tmp_path, "memory")
    lab.big({"old": 0})
    lab.big({"new": 50, "fixed": 0}, leaks_mib=200)
    runs = lab.findings().evidence[0]
    assert effects(runs)[0].predicted == -50 * MIB and confirmed_sites(runs) == {}


def test_memory_interventions_and_the_sweep(tmp_path):
    lab = Lab(tmp_path, "memory", '[sweeps.all]\nreleases = ["1.0", "1.5", "2.0", "3.0"]')
    lab.big({"old": 0, "new": 500, "fixed": 0, "rival": 500, "all-3.0": 100})
    lab.add("all-1.5", "snapshot", status="crashed")
    runs = lab.findings().evidence[0]
    assert runs.memory_row("gather_all") == runs.memory_gap() == 500 * MIB
    assert confirmed_sites(runs) == {BIG_SITE: "fixed"}
    assert [effect.predicted for effect in effects(runs)] == [-500 * MIB, None]
    changes = {point.release: point.change for point in sweep_points(runs)}
    assert changes == pytest.approx({"1.0": 0, "1.5": None, "2.0": 0.5, "3.0": 0.1})


def test_parameter_hashes_and_exact_grad_norms(lab):
    for name, sha, norm in (("new", "a", 2.0), ("fixed", "a", 2.00002), ("rival", "b", 2.0)):
        lab.timing(name, 100, sha=sha, norm=norm, world="shared")
    runs = lab.findings().evidence[0]
    assert runs.same_parameters("fixed") and not runs.same_parameters("rival")
    assert math.isclose(runs.first_grad_norm_deviation("fixed"), 1e-5, rel_tol=1e-3)


def test_a_grad_norm_that_is_nan_is_infinitely_far(lab):
    for name, norm in (("new", 2.0), ("fixed", math.nan)):
        lab.timing(name, 100, sha="a", norm=norm, world="shared")
    assert lab.findings().evidence[0].grad_norm_deviation("fixed") == math.inf


@pytest.mark.parametrize("slow_rank", [2, None])
def test_the_straggler_is_the_rank_that_waits_least(lab, slow_rank):
    lab.timing("new", 10, ranks_ms=[10] * 4, world="node")
    folder = lab.add("new", "profile", world="node")
    for rank in range(4):
        trace = Recording(rank=rank)
        with trace.step(), trace.call("mini/loop.py:train_step"):
            trace.launch("gemm", 9000 if rank == slow_rank else 5000)
            trace.launch("ncclDevKernel_AllReduce", 1000 if rank == slow_rank else 5000)
            trace.sync()
        trace.write(folder / f"trace.rank{rank}.json")
    found = straggler(rank_times(lab.findings().evidence[0], "new"))
    assert (found and (found.rank, found.node)) == (slow_rank and (2, 1))


@pytest.mark.parametrize("carrier", ["gloo", "nccl"])
@pytest.mark.parametrize(("late_steps", "expected"), [(1, None), (2, 1), (3, 1)])
def test_a_rank_that_is_late_in_one_step_is_no_straggler(lab, late_steps, expected, carrier):
    lab.timing("new", 10, ranks_ms=[10] * 2, world="node")
    folder = lab.add("new", "profile", world="node")
    late_us = [9000 * (step < late_steps) for step in range(3)]
    waiting = [("mini/shard.py:reduce", [100 + us for us in late_us])]
    talking_rank(0, waiting, carrier=carrier).write(folder / "trace.rank0.json")
    host_us = [10_000 + us for us in late_us]
    late = talking_rank(1, [("mini/shard.py:reduce", 100)], host_us, carrier=carrier)
    late.write(folder / "trace.rank1.json")
    found = straggler(rank_times(lab.findings().evidence[0], "new"))
    assert (found and found.rank) == expected
