import pytest
from logs import training_log, write

from stepdiff.analyze.settings.known_causes import suspects
from stepdiff.records.launch import parse_flags
from stepdiff.workflows.compare import compare

ZERO_2 = "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads"
ZERO_3 = f"{ZERO_2}_params"
CORE = "megatron-core"


@pytest.mark.parametrize(
    ("symptom", "flags", "versions", "sites", "issues"),
    [
        ("memory", ZERO_2, {CORE: "0.16.0"}, [], [4069, 6314]),
        ("memory", ZERO_2, {CORE: "0.14.0"}, [], [6314]),
        ("memory", f"{ZERO_2} --overlap-grad-reduce", {CORE: "0.21.0"}, [], []),
        ("time", ZERO_2, {CORE: "0.16.0"}, [], []),
        ("memory", ZERO_3, {}, [], []),
        ("memory", ZERO_3, {"transformer-engine": "2.10.0+abc"}, [], [2772]),
        ("memory", ZERO_3, {"transformer-engine": "2.11.0"}, [], [2772]),
        ("memory", "", {}, ["optimizers/fused_adam.py:_initialize_state"], [2772]),
        ("time", "--megatron-fsdp-version 2", {}, [], [7264]),
        ("accuracy", f"{ZERO_3} --expert-model-parallel-size 8", {}, [], [6660]),
        ("accuracy", f"{ZERO_3} --expert-model-parallel-size 4", {}, [], []),
        ("accuracy", "", {CORE: "0.18.0"}, ["fully_shard.py:fully_shard_optimizer"], [5974]),
    ],
)
def test_matches(symptom, flags, versions, sites, issues):
    settings = {"version": versions, "observed": {"world_size": "8"}}
    if flags:
        settings["given"] = parse_flags(flags.split())
    found = suspects("B", settings, {symptom: sites})
    assert [int(suspect.cause.url.rpartition("/")[2]) for suspect in found] == issues


def test_only_the_side_with_the_symptom_is_suspected(tmp_path):
    flags = {"use_megatron_fsdp": True, "data_parallel_sharding_strategy": "optim_grads"}
    small = write(tmp_path / "small", training_log(peaks=(1000,), **flags))
    large = write(tmp_path / "large", training_log(peaks=(1400,), **flags))
    assert {suspect.side for suspect in compare(large, small).known_causes} == {"A"}
    assert compare(small, small).known_causes == []
