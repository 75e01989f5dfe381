import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stepdiff.megatron_facts.parallel_layout import UnknownSize, layout_of
from stepdiff.megatron_facts.shrinking import on_two_ranks, shrink
from stepdiff.records.launch import parse_flags

DENSE = """--num-layers 96 --hidden-size 8192 --ffn-hidden-size 28672 --num-attention-heads 64
--group-query-attention --num-query-groups 8 --seq-length 8192 --micro-batch-size 1
--global-batch-size 4096"""


def flags(more=""):
    return parse_flags(f"{DENSE} {more}".split())


def sizes(shrunk):
    return {name: int(value) for name, value in shrunk.flags.items() if str(value).isdigit()}


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    tensor=st.sampled_from([1, 2, 8]),
    pipeline=st.sampled_from([1, 2, 3, 16]),
    context=st.sampled_from([1, 2]),
    expert=st.sampled_from([1, 4, 32]),
    chosen=st.sampled_from([1, 2, 8]),
)
def test_every_size_still_divides_as_megatron_demands(tensor, pipeline, context, expert, chosen):
    full = flags(f"""--tensor-model-parallel-size {tensor} --pipeline-model-parallel-size {pipeline}
    --context-parallel-size {context} --expert-model-parallel-size {expert} --num-experts 256
    --moe-router-topk {chosen} --moe-ffn-hidden-size 1536""")
    ranks = layout_of(full).fewest_ranks
    small = shrink(full, {}, ranks)
    kept = layout_of(small.flags)
    assert (kept.tensor, kept.pipeline, kept.expert, kept.context) == (tensor, pipeline, expert, 1)
    for shrunk, world in ((small, ranks), (on_two_ranks(small.flags), 2)):
        size, layout = sizes(shrunk), layout_of(shrunk.flags)
        assert world % layout.fewest_ranks == 0
        assert size["hidden-size"] <= 256 and size["num-layers"] <= 16
        assert size["num-layers"] % layout.pipeline == 0
        assert size["hidden-size"] % size["num-attention-heads"] == 0
        assert size["num-attention-heads"] % size["num-query-groups"] == 0
        for name in ("num-query-groups", "ffn-hidden-size", "moe-ffn-hidden-size", "seq-length"):
            assert size[name] % layout.tensor == 0
        assert size["num-experts"] % layout.expert == 0 and size["num-experts"] > chosen
        assert size["global-batch-size"] % (size["micro-batch-size"] * layout.data(world)) == 0


def test_the_changes_are_the_whole_difference():
    full = flags("--fp8-format hybrid --data-path corpus --train-samples 9 --swiglu --lr 1e-4")
    small = shrink(full, {}, 8)
    rebuilt = dict(full) | {change.flag: change.new for change in small.changes}
    assert {name: value for name, value in rebuilt.items() if value is not None} == small.flags
    assert not {"fp8-format", "data-path", "train-samples"} & small.flags.keys()
    assert (small.flags["swiglu"], small.flags["lr"]) == (True, "1e-4")


def test_virtual_stages_and_recomputation_keep_their_shape():
    more = """--pipeline-model-parallel-size 4 --num-layers-per-virtual-pipeline-stage 8
    --recompute-num-layers 8"""
    size = sizes(shrink(flags(more), {}, 8))
    assert size["num-layers"] // size["num-layers-per-virtual-pipeline-stage"] == 96 // 8
    assert size["recompute-num-layers"] == size["num-layers-per-virtual-pipeline-stage"]


@pytest.mark.parametrize(
    ("more", "microbatches"), [("", 8), ("--num-virtual-stages-per-pipeline-rank 2", 16)]
)
def test_only_an_interleaved_pipeline_is_filled_however_long(more, microbatches):
    small = shrink(flags(f"--pipeline-model-parallel-size 16 {more}"), {}, 16)
    assert sizes(small)["global-batch-size"] == microbatches


def test_a_pattern_of_layers_keeps_the_depth():
    assert shrink(flags("--moe-layer-freq [0]+[1]*95"), {}, 8).flags["num-layers"] == "96"


def test_buckets_and_queues_shrink_with_a_layers_weights():
    small = shrink(flags("--use-megatron-fsdp --ddp-bucket-size 16384000"), {}, 8)
    assert (small.flags["hidden-size"], small.flags["ddp-bucket-size"]) == ("64", "1000")
    assert small.env == {"STEPDIFF_FSDP_QUEUE_LIMIT": "61036"}


@pytest.mark.parametrize("size", ["${WIDTH}", "0", "4k"])
def test_a_size_that_is_no_number_is_named(size):
    with pytest.raises(UnknownSize, match="--hidden-size"):
        shrink(flags(f"--hidden-size {size}"), {}, 8)
