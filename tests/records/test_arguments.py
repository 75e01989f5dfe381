"""The one parser of arguments, as `read`, `without` and `explain` use it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepdiff.case.recipe import drop_flags
from stepdiff.records.launch import parse_flags, split_arguments


@pytest.mark.parametrize(
    "arguments",
    [
        ["--fused", "model.num_layers=4", "--lr 1"],
        ["--fused", "+seed=1", "size=2"],
        ["--config x.yaml", "bucket=1", "seed=2"],
        ["--set n=5 m=6", "model.n=4"],
        ["--shift -1 -.5", "-v", "--lr=2", "one two"],
        ["--save runs/lr=0.1", "--", "rest"],
    ],
)
def test_words_are_grouped_into_arguments(arguments):
    split = split_arguments(" ".join(arguments).split())
    assert [" ".join(argument.words) for argument in split] == arguments


@settings(derandomize=True)
@given(st.lists(st.sampled_from(["--a", "--a=1", "-v", "--", "", "-1", "k=1", "m.k=1", "--a b"])))
def test_no_word_is_lost(words):
    assert [word for argument in split_arguments(words) for word in argument.words] == words


def test_flags_and_overrides_give_their_values():
    words = ["--a", "1", "k=2", "--b", "++m.n=3", "--c", "x", "--not a flag", "-v", "--a=4"]
    assert parse_flags(words) == {
        "a": "4",
        "k": "2",
        "b": True,
        "m.n": "3",
        "c": ["x", "--not a flag"],
    }


@pytest.mark.parametrize(
    ("args", "without", "left"),
    [
        ("--fused model.num_layers=4 --lr 1", "--fused", "model.num_layers=4 --lr 1"),
        ("--config x.yaml bucket=1", "--config", "bucket=1"),
        ("--set n=5 --lr 1", "--set", "--lr 1"),
        ("--fused seed=1 +model.n=4", "seed model.n", "--fused"),
    ],
)
def test_without_drops_only_what_it_names(args, without, left):
    assert drop_flags(args.split(), without.split()) == left.split()
