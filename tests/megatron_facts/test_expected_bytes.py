import pytest

from stepdiff.megatron_facts.expected_bytes import expected_bytes, expected_for_run
from stepdiff.megatron_facts.model_shape import count_parameters, model_shape
from stepdiff.records.errors import InputError
from stepdiff.records.run import Run

LLAMA_LIKE = {
    "swiglu": True,
    "normalization": "RMSNorm",
    "disable_bias_linear": True,
    "position_embedding_type": "rope",
    "untie_embeddings_and_output_weights": True,
    "bf16": True,
}
GPT2 = {
    "num_layers": 12,
    "hidden_size": 768,
    "num_attention_heads": 12,
    "vocab_size": 50257,
    "make_vocab_size_divisible_by": 1,
    "max_position_embeddings": 1024,
}
LLAMA3_8B = LLAMA_LIKE | {
    "num_layers": 32,
    "hidden_size": 4096,
    "ffn_hidden_size": 14336,
    "num_attention_heads": 32,
    "group_query_attention": True,
    "num_query_groups": 8,
    "vocab_size": 128256,
}
MIXTRAL = LLAMA3_8B | {"vocab_size": 32000, "num_experts": 8}
DEEPSEEK_V3 = LLAMA_LIKE | {
    "num_layers": 61,
    "hidden_size": 7168,
    "ffn_hidden_size": 18432,
    "num_attention_heads": 128,
    "vocab_size": 129280,
    "multi_latent_attention": True,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_layernorm": True,
    "num_experts": 256,
    "moe_ffn_hidden_size": 2048,
    "moe_shared_expert_intermediate_size": 2048,
    "moe_layer_freq": "([0]*3+[1]*58)",
}
FSDP = "--use-megatron-fsdp --megatron-fsdp-main-grads-dtype fp32 --data-parallel-sharding-strategy"
HYBRID = "--num-distributed-optimizer-instances 4"


@pytest.mark.parametrize(
    ("table", "published"),
    [
        (GPT2, 124_439_808),
        (LLAMA3_8B, 8_030_261_248),
        (MIXTRAL, 46_702_792_704),
        (DEEPSEEK_V3, 671_026_404_352),
    ],
)
def test_counts_the_parameters_of_known_models(table, published):
    assert count_parameters(model_shape(table)).total == published


def test_tensor_parallelism_divides_all_but_the_norms():
    norms = 65 * 4096
    shape = model_shape(LLAMA3_8B, ["--tensor-model-parallel-size=2"])
    assert count_parameters(shape).total == (8_030_261_248 - norms) // 2 + norms


@pytest.mark.parametrize(
    ("table", "args", "more_in_a_layer"),
    [
        (GPT2, "--quick-geglu", 3072 * 768 + 3072),
        (LLAMA3_8B, "--attention-output-gate", 4096 * 4096),
        (MIXTRAL, "--moe-latent-size 1024", 2 * 4096 * 1024 - 8 * 3 * 14336 * (4096 - 1024)),
        (
            MIXTRAL,
            "--moe-shared-expert-intermediate-size 64 --moe-shared-expert-gate",
            3 * 64 * 4096 + 4096,
        ),
    ],
)
def test_flags_that_change_a_layer(table, args, more_in_a_layer):
    plain, changed = (count_parameters(model_shape(table, a.split())).total for a in ("", args))
    assert changed - plain == table["num_layers"] * more_in_a_layer


def per_parameter(args, table=LLAMA3_8B, release=""):
    expected = expected_bytes(model_shape(table, args.split()), 8, release)
    return {row.item: row.bytes / expected.parameters.total for row in expected.rows}


@pytest.mark.parametrize(
    ("args", "sizes"),
    [
        ("", [2, 4, 4, 8]),
        ("--use-distributed-optimizer", [2, 4 / 8, 4, 8 / 8]),
        (f"--use-distributed-optimizer {HYBRID}", [2, 4 / 2, 4, 8 / 2]),
        ("--use-distributed-optimizer --grad-reduce-in-bf16", [2, 4 / 8, 2, 8 / 8, 4 / 8]),
        (
            "--use-distributed-optimizer --use-precision-aware-optimizer "
            "--main-grads-dtype bf16 --exp-avg-dtype bf16",
            [2, 2 / 8, 2, 6 / 8],
        ),
        (f"{FSDP} no_shard", [2, 4, 4, 8]),
        (f"{FSDP} optim", [2, 4 / 8, 4, 8 / 8]),
        (f"{FSDP} optim_grads", [2, 4 / 8, 4 / 8, 8 / 8]),
        (f"{FSDP} optim_grads_params --megatron-fsdp-version 2", [2 / 8, 4 / 8, 4 / 8, 8 / 8]),
        (f"{FSDP} optim_grads {HYBRID}", [2, 4 / 2, 4 / 2, 8 / 2]),
        (f"{FSDP} optim_grads {HYBRID} --outer-dp-sharding-strategy optim", [2, 0.5, 4 / 2, 1]),
    ],
)
def test_bytes_per_parameter_on_eight_ranks(args, sizes):
    assert list(per_parameter(args).values()) == sizes


def test_fp32_weights_are_their_own_main_weights():
    assert per_parameter("", GPT2) == {"weights": 4, "gradients": 4, "optimizer state": 8}


def test_experts_are_sharded_among_their_own_replicas():
    args = f"{FSDP} optim_grads --expert-model-parallel-size 4"
    expected = expected_bytes(model_shape(MIXTRAL, args.split()), 8)
    experts = 32 * 2 * 3 * 4096 * 14336
    dense = 46_702_792_704 - 4 * experts
    assert expected.rows[1].how == f"4 B x ({dense:,} / 8 + {experts:,} / 2)"
    assert expected.total_bytes == 2 * (dense + experts) + 16 * (dense // 8 + experts // 2)


def test_v2_can_shard_experts_on_a_flat_mesh():
    hybrid = f"{FSDP} optim_grads_params --megatron-fsdp-version 2 {HYBRID}"
    hybrid += " --outer-dp-sharding-strategy optim --expert-model-parallel-size 2"
    flat = hybrid + " --expert-num-distributed-optimizer-instances 1"
    before, after = (expected_bytes(model_shape(MIXTRAL, a.split()), 8) for a in (hybrid, flat))
    assert before.total_bytes - after.total_bytes == (2 + 4) * before.parameters.experts * 3 // 4


@pytest.mark.parametrize(("release", "size"), [("0.16.0", 4), ("0.18.2", 4), ("0.19.0+abc", 2)])
def test_fsdp_gradients_follow_the_release(release, size):
    args = "--use-megatron-fsdp --data-parallel-sharding-strategy optim"
    assert per_parameter(args, release=release)["gradients"] == size


@pytest.mark.parametrize(("release", "kept"), [("0.17.1", 0), ("0.21.0", 2 * 128256 + 1)])
def test_v1_keeps_embeddings_gathered_in_later_releases(release, kept):
    run = Run(
        format=1,
        case="c",
        arm="a",
        role="baseline",
        purpose="snapshot",
        world="solo",
        devices="each",
        peers="fake",
        scale="full",
        round=1,
        status="ok",
        ranks=8,
        args=f"{FSDP} optim_grads_params".split(),
        versions={"megatron-core": release},
    )
    assert expected_for_run(LLAMA3_8B, run).total_bytes == 18 * 8_030_261_248 // 8 + 2 * kept * 4096


def test_the_last_argument_wins_over_the_table():
    shape = model_shape(GPT2, ["--num-layers", "48", "--lr", "1e-4", "--swiglu", "--num-layers=6"])
    assert (shape.num_layers, shape.swiglu, shape.hidden_size) == (6, True, 768)


@pytest.mark.parametrize(
    ("frequency", "layers"), [("3", 11), ("[0,1]*16", 16), ("2*[0]+[1]*30", 30)]
)
def test_counts_moe_layers(frequency, layers):
    shape = model_shape(MIXTRAL, ["--moe-layer-freq", frequency])
    assert count_parameters(shape).experts == layers * 8 * 3 * 4096 * 14336


@pytest.mark.parametrize(
    ("table", "args", "cause"),
    [
        ({}, "", "num_layers"),
        (GPT2 | {"hiden_size": 1}, "", "hiden_size"),
        (GPT2, "--hidden-size 0", "hidden_size"),
        (GPT2, "--num-layers", "num_layers"),
        (GPT2, "--pipeline-model-parallel-size 2", "pipeline_model_parallel_size = 2"),
        (GPT2, "--use-nccl-ub", "use_nccl_ub = True"),
        (GPT2, "--experimental-attention-variant dsa", "experimental_attention_variant = dsa"),
        (GPT2, "--optimizer muon", "optimizer = muon"),
        (GPT2, "--use-megatron-fsdp", "data_parallel_sharding_strategy"),
        (GPT2, "--num-distributed-optimizer-instances 3", "8 ranks cannot be divided by 3"),
        (MIXTRAL, "--moe-layer-freq [1]*10000000000000", "not a pattern of 32"),
        (MIXTRAL, "--moe-layer-freq [print()]*32", "not a pattern of 32"),
    ],
)
def test_refuses_what_it_cannot_count(table, args, cause):
    with pytest.raises(InputError, match=cause):
        expected_bytes(model_shape(table, args.split()), 8)


@pytest.mark.parametrize("prefix", ["", "expert-"])
def test_weights_sharded_beyond_tensor_parallelism_are_refused(prefix):
    args = ["--tensor-model-parallel-size", "2", f"--{prefix}tensor-parallel-num-weight-shards"]
    plain = count_parameters(model_shape(MIXTRAL, args[:2]))
    assert count_parameters(model_shape(MIXTRAL, [*args, "2"])) == plain
    with pytest.raises(InputError, match=r"do not cover \w*tensor_parallel_num_weight_shards = 4"):
        model_shape(MIXTRAL, [*args, "4"])
