"""Which of the settings that differ are shown."""

import pytest

from stepdiff.analyze.settings.difference import config_difference
from stepdiff.analyze.settings.relevance import worth_showing


def shown(a, b):
    return [row.name for row in worth_showing(config_difference(a, b), a, b, most=0)]


def side(resolved=(), built=(), given=()):
    return {"given": {"lr": "1", **dict(given)}, "resolved": dict(resolved), "built": dict(built)}


def test_a_class_that_one_version_lacks_does_not_bury_a_changed_default():
    a = side(built={"Ddp.bucket_size": "40000000"}, given={"overlap-grad-reduce": True})
    b = side(built={"Ddp.bucket_size": "None"} | {f"Adam.fp8_{n}": "1" for n in range(30)})
    assert shown(a, b) == ["overlap-grad-reduce", "Ddp.bucket_size"]


@pytest.mark.parametrize(("built", "names"), [("0.1", []), ("0.0", ["hidden_dropout"])])
def test_a_moved_default_counts_only_if_it_builds_something_else(built, names):
    a = side({"hidden_dropout": "0.1"}, {"Model.hidden_dropout": "0.1"})
    b = side({"hidden_dropout": "None"}, {"Model.hidden_dropout": built})
    assert shown(a, b) == names


@pytest.mark.parametrize(
    ("a", "b", "differs"),
    [
        ("torch.float32", "fp32", False),
        ("bf16", "torch.bfloat16", False),
        ("None", "[]", False),
        ("torch.float16", "bf16", True),
    ],
)
def test_two_spellings_of_one_value_are_no_difference(a, b, differs):
    assert bool(shown(side({"main_grads_dtype": a}), side({"main_grads_dtype": b}))) == differs


@pytest.mark.parametrize(
    ("option", "switch", "off", "on"),
    [
        ("cpu_offloading_weights", "cpu_offloading", "False", "True"),
        ("cuda_graph_scope", "cuda_graph_impl", "none", "local"),
    ],
)
def test_an_option_of_a_feature_counts_only_if_a_side_has_it_on(option, switch, off, on):
    a = side({option: "1", switch: off})
    assert shown(a, side({option: "2", switch: off})) == []
    assert sorted(shown(a, side({option: "2", switch: on}))) == sorted([option, switch])


def test_a_field_of_two_classes_is_listed_once_and_a_renamed_class_not_at_all():
    def built(flag, tokenizer):
        return {"Ddp.use_zero": flag, "Optimizer.use_zero": flag, "Data.tokenizer": tokenizer}

    a, b = side(built=built("True", "Null")), side(built=built("False", "Default"))
    assert shown(a, b) == ["Ddp.use_zero"]
