"""Where the numbers first differ, on real runs of a small model with planted faults."""

import gzip
import json
import shutil

import pytest
from fingerprinting import Runs
from msgspec.structs import replace

from stepdiff.analyze.accuracy.floor import Floor
from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.analyze.accuracy.judgement import DIFFERS_BEYOND
from stepdiff.analyze.accuracy.words import verdict
from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.sides.side import side_of_runs
from stepdiff.read.fingerprints import read_fingerprints
from stepdiff.records.errors import InputError
from stepdiff.records.fingerprints import Call, Place, Role
from stepdiff.records.questions import FINGERPRINTED
from stepdiff.records.run import load_runs, save_run
from stepdiff.workflows.keep import keep_runs

PLACE = ("step", "microbatch", "rank", "phase", "module")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    made = Runs(tmp_path_factory.mktemp("fingerprints"))
    yield made
    made.close()


def said(asked):
    return " ".join([*asked.verdict(), *(caveat.text for caveat in asked.caveats())])


@pytest.mark.parametrize(
    ("both", "fault", "place", "relative"),
    [
        ("", "forward", (1, 0, 0, "forward", "blocks.1.mlp"), 0.1),
        ("", "backward", (1, 0, 0, "backward", "blocks.1.mlp"), 0.25),
        ("", "reentrant backward", (1, 0, 0, "backward", "blocks.1.mlp"), 0.25),
        ("", "late", (2, 1, 0, "forward", "blocks.1.mlp"), None),
        ("", "nan", (2, 0, 0, "forward", "blocks.1.mlp"), float("inf")),
        ("", "weights forward", (1, 0, 0, "weights", "blocks.1.mix"), 0.1),
        ("", "data", (1, 0, 0, "input", ""), None),
        ("", "sum", (1, 0, 0, "backward", ""), 1),
        ("", "reduction", (1, 0, 0, "reduction", "embed"), 2),  # which clipping would hide
        ("", "lr", (1, 0, 0, "update", "embed"), 1),
        ("bf16", "rounding forward", (1, 0, 0, "forward", "blocks.1.mlp"), 0.1),
        ("bf16", "rounding faint backward", (1, 0, 0, "backward", "blocks.1.mlp"), None),
        ("bf16", "rounding stale", (1, 0, 0, "update", "blocks.0.mix"), 1),
        ("bf16 experts", "rounding wrong-expert", (1, 0, 0, "forward", "blocks.0.mlp"), None),
        ("bf16 attention", "rotated", (1, 0, 0, "forward", "blocks.0.look"), None),
        ("ddp", "on-rank-1", (1, 0, 1, "forward", "blocks.1.mlp"), 0.1),
        ("scripted", "in-script", (1, 0, 0, "forward", "blocks.0.norm"), 0.1),
        ("pipeline", "forward", (1, 0, 0, "forward", "block.mlp"), 0.1),
        ("pipeline backwards", "backward", (1, 0, 1, "backward", "block.mlp"), 0.25),
    ],
)
def test_a_fault_is_found_where_it_was_planted(runs, both, fault, place, relative):
    asked = runs.ask(both, fault)
    found = asked.as_json()
    assert (found["verdict"], asked.direction) == ("differs", "up")
    assert tuple(found["first_difference"][key] for key in PLACE) == place
    assert relative in (None, pytest.approx(found["first_difference"]["relative"], rel=0.1))
    assert asked.is_worse


def test_a_set_up_call_of_the_optimizer_on_one_side_shifts_no_step(runs):
    asked = runs.ask("", "set-up")
    assert asked.as_json()["first_difference"] is None
    assert not asked.is_worse


def test_the_experts_of_a_grouped_module_share_a_floor():
    def gap(slot, relative):
        place = Place(Call(4, 0, "experts", 0), Role.WEIGHT_GRADIENT, slot)
        return Gap(0, place, "backward", relative, 0, 4096, 4096, 2**-8, is_exact=False)

    floor = Floor([], [gap("weight3", 0.2), gap("weight28", 0.02), gap("scale", 0.01)])
    assert [floor.measured(gap(slot, 1)) for slot in ("weight28", "scale")] == [0.2, 0.01]


def test_the_code_to_blame_is_the_module_and_those_around_it(runs):
    asked = runs.ask("", "forward")
    assert asked.blamed() == ["faulty.py:forward"] and "look at Mlp (faulty.py" in said(asked)
    assert runs.ask("", "reduction").blamed() == []


@pytest.mark.parametrize("change", ["again", "recompute", "reentrant"])
def test_the_same_sums_are_identical(runs, change):
    asked = runs.ask("", change)
    assert (asked.answer, asked.direction) == ("identical", "none")
    assert asked.numbers.tensors == runs.ask("", "again").numbers.tensors


@pytest.mark.parametrize("both", ["", "bf16"])
def test_rounding_is_located_and_not_blamed(runs, both):
    asked = runs.ask(both, "rounding")
    found = asked.as_json()
    assert (found["verdict"], found["first_difference"]) == ("rounding", None)
    assert found["bits_first_differ"]["module"] == "blocks.0.norm"
    assert not asked.is_worse and not asked.blamed()


def test_a_token_that_rounding_sends_elsewhere_is_no_fault(runs):
    asked = runs.ask("bf16 experts", "rounding")
    assert asked.numbers.first_flip and asked.answer == "rounding"
    flip = asked.numbers.first_flip._replace(relative=0.24)
    for first, is_said in ((asked.numbers.first_inexact, False), (flip, True)):
        said = " ".join(verdict(replace(asked.numbers, first_inexact=first), "A", "B", False))
        assert ("There, rounding changed a choice" in said) == is_said


@pytest.mark.parametrize("both", ["relu seed=1", "relu seed=16", "bf16 relu experts seed=3"])
def test_what_grows_out_of_rounding_is_not_blamed(runs, both):
    """Adam magnifies a gradient that is all noise, and a ReLU tips over. Which seeds do that
    depends on the CPU's last bits."""
    assert runs.ask(both, "rounding").answer in ("rounding", "unsure")


def test_a_kink_in_the_first_microbatch_is_no_sure_fault(runs):
    asked = runs.ask("bf16", "rounding tipped")
    assert asked.numbers.suspect.times > DIFFERS_BEYOND and asked.answer == "unsure"


def test_another_layout_between_modules_is_listed_and_takes_no_blame(runs):
    asked = runs.ask("bf16 attention", "transposed")
    assert asked.answer == "rounding" and "another layout: `blocks.0.look`" in said(asked)
    first = runs.ask("bf16 attention", "transposed lr").as_json()["first_difference"]
    assert first["phase"] == "update"


@pytest.mark.parametrize("change", ["nan", "rounding"])
def test_kept_runs_say_the_same_without_their_fingerprints(runs, change, tmp_path):
    whole = runs.ask("", change)
    made = [(runs.run("", purpose), "a") for purpose in FINGERPRINTED]
    for stored, arm in [*made, (runs.run(change, "fingerprints"), "b")]:
        folder = shutil.copytree(stored.folder, tmp_path / "local/toy" / stored.folder.name)
        save_run(replace(stored.run, arm=arm), folder)
    keep_runs(tmp_path / "local", tmp_path / "data")
    assert not list(tmp_path.glob("data/*/*/fingerprints.*"))
    kept = load_runs(tmp_path / "data/toy")
    a, b = (side_of_runs(arm.upper(), [s for s in kept if s.run.arm == arm]) for arm in "ab")
    asked = Comparison(a, b).accuracy
    assert asked.as_json() == whole.as_json() and said(asked) == said(whole)
    assert Comparison(b, a).accuracy.numbers is None


def test_a_loss_that_is_scaled_at_another_point_is_no_fault(runs):
    assert runs.ask("", "divide-later").answer == "rounding"


def test_another_sharding_is_compared_through_whole_weights_and_norms(runs):
    assert runs.ask("", "fsdp", a="ddp").answer in ("identical", "rounding")
    first = runs.ask("", "fsdp reduction", a="ddp").as_json()["first_difference"]
    assert (first["phase"], first["relative"]) == ("reduction", pytest.approx(2, rel=1e-4))


def test_fake_peers_serve_only_under_one_sharding(runs):
    assert runs.ask("", "fsdp forward", a="fsdp", peers="fake").answer == "differs"
    asked = runs.ask("", "unsharded", a="fsdp", peers="fake")
    assert asked.answer == "unsure" and "takes real ranks" in said(asked)


def test_modules_of_one_side_are_listed(runs):
    found = runs.ask("", "extra").as_json()
    assert found["only_in"] == {"a": [], "b": ["blocks.0.extra", "blocks.1.extra"]}
    assert found["verdict"] == "identical"


def test_a_baseline_that_does_not_repeat_gives_no_verdict(runs):
    asked = runs.ask("unseeded", "again")
    assert asked.answer == "unsure" and "itself in the output of `blocks.0.drop`" in said(asked)


def test_without_a_floor_a_difference_is_not_judged(runs):
    asked = runs.ask("", "rounding", floor=())
    assert asked.answer == "unsure" and "first differ in the output of `blocks.0" in said(asked)
    asked = runs.ask("", "reduction", floor=())  # the logs alone show it
    assert (asked.answer, asked.first_difference) == ("differs", None)
    assert runs.ask("", "again", floor=()).answer == "identical"


def test_logs_that_part_after_the_last_fingerprint_differ(runs):
    found = runs.ask("", "much-later").as_json()
    assert (found["verdict"], found["first_difference"]) == ("differs", None)
    assert (found["steps"], found["first_divergence"]) == (4, 6)


def test_a_run_that_recorded_nothing_gives_no_verdict(runs):
    asked = runs.ask("", "idle")
    assert asked.answer == "unsure" and "no tensor in common" in said(asked)


def test_taking_fingerprints_changes_no_result(runs):
    plain, watched, perturbed = (
        (runs.run("bf16", purpose).folder / "train.log").read_text()
        for purpose in ("timing", "fingerprints", "perturbed")
    )
    assert plain == watched != perturbed


def test_a_damaged_file_is_refused_by_name(runs, tmp_path):
    whole = runs.run("", "fingerprints").recordings("fingerprints")[0]
    record = json.loads(gzip.decompress(whole.read_bytes()))
    damaged = shutil.copy(whole, tmp_path / "cut.json.gz")
    short = gzip.compress(json.dumps(record | {"sizes": record["sizes"][1:]}).encode())
    for content in (whole.read_bytes()[:-100], b"", gzip.compress(b"[]"), short):
        damaged.write_bytes(content)
        with pytest.raises(InputError, match=r"cut\.json\.gz: not a whole file of fingerprints"):
            read_fingerprints(damaged)
