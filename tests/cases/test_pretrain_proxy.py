import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from stepdiff.case.load import load_case

CASE = Path(__file__).parents[2] / "cases/latency"
proxy = SimpleNamespace(**runpy.run_path(str(CASE / "pretrain_proxy.py")))
V1, V2 = "--use-megatron-fsdp", "--use-megatron-fsdp --megatron-fsdp-version 2"
FLEX = "--moe-token-dispatcher-type flex --moe-expert-rank-capacity-factor 1.0"


def model(flags):
    return proxy.model_settings(proxy.parse_flags(flags.split()))


def sharding(flags):
    return proxy.sharding_settings(proxy.parse_flags(flags.split()))


def test_every_arm_has_the_same_model():
    assert model("") == model(V1) == model(f"{V2} --ckpt-format anything")


def test_the_defaults_are_what_the_case_computes_its_expected_bytes_from():
    stated, built = load_case(CASE).model, model("")
    shared = stated.keys() & built.keys() - {"moe_layer_freq"}
    assert len(shared) > 10
    assert {name: built[name] for name in shared} == {name: stated[name] for name in shared}
    assert (built["num_moe_experts"], built["moe_layer_freq"]) == (32, [0, 1, 1, 1])


def test_the_versions_differ_only_in_version_and_optimizer():
    assert sharding(V1)["use_distributed_optimizer"]
    assert sharding(V2) == sharding(V1) | {
        "megatron_fsdp_version": 2,
        "use_distributed_optimizer": False,
    }


def test_the_reference_ignores_what_only_fsdp_uses():
    reference = sharding("--megatron-fsdp-version 2 --num-distributed-optimizer-instances 4")
    assert reference == sharding("")
    assert reference["use_distributed_optimizer"] and not reference["use_megatron_fsdp"]


@pytest.mark.parametrize(("instances", "outer"), [(1, "no_shard"), (4, "optim")])
def test_the_outer_axis_is_sharded_if_there_is_one(instances, outer):
    settings = sharding(f"{V2} --num-distributed-optimizer-instances {instances}")
    assert settings["outer_dp_sharding_strategy"] == outer


def test_the_expert_mesh_is_set_only_on_request():
    name = "expert_num_distributed_optimizer_instances"
    assert name not in sharding(V2)
    flag = "--expert-num-distributed-optimizer-instances 1"
    assert sharding(f"{V2} {flag}") == sharding(V2) | {name: 1}
    assert sharding(f"{V1} {flag}") == sharding(V1)


def test_v1_is_made_safe_for_cuda_graphs_only_on_request():
    graphed = f"{V1} {FLEX} --cuda-graph-impl full_iteration"
    safe = {"megatron_fsdp_cuda_graph_mode": True, "fsdp_all_gather_in_start_param_sync": False}
    assert not safe.keys() & (sharding(V1) | sharding(V2)).keys()
    assert sharding(graphed) == sharding(V1)
    assert sharding(f"{graphed} --megatron-fsdp-cuda-graph-mode") == sharding(V1) | safe


def test_flex_brings_the_reported_dispatch_settings():
    assert model(FLEX) == model("") | {
        "moe_token_dispatcher_type": "flex",
        "moe_flex_dispatcher_backend": "hybridep",
        "moe_expert_rank_capacity_factor": 1.0,
        "use_transformer_engine_op_fuser": True,
    }


def test_the_last_of_a_repeated_flag_wins():
    assert model("--num-layers 9 --num-layers 2")["moe_layer_freq"] == [0, 1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cuda-graph-impl full_iteration", "CUDA graphs need"),
        ("--num-layers 0", "less than 1"),
        ("--num-layer 2", "unrecognized"),
    ],
)
def test_bad_flags_are_refused(flags, message, capsys):
    with pytest.raises(SystemExit):
        model(flags)
    assert message in capsys.readouterr().err.splitlines()[-1]
