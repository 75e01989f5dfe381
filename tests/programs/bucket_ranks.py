"""What each of two ranks does in the tests of the memory patches."""

from arguments import parse_arguments
from gpt import build_model
from megatron.core import parallel_state
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from sharding import distribute

MODEL = """--bf16 --swiglu --disable-bias-linear --normalization RMSNorm --hidden-size 16
--num-attention-heads 2 --position-embedding-type rope --vocab-size 128 --num-experts 8
--untie-embeddings-and-output-weights --ddp-bucket-size 2000
--megatron-fsdp-main-grads-dtype fp32"""
FSDP = "--use-megatron-fsdp --data-parallel-sharding-strategy"
SHARDINGS = {
    "posted": f"{FSDP} optim_grads",
    "with flag": f"{FSDP} optim_grads --overlap-grad-reduce",
    "optim": f"{FSDP} optim",
    "sharded weights": f"{FSDP} optim_grads_params",
}


def buckets(**options):
    """For each sharding, the elements that are reduced together, and how many may be queued."""
    parallel_state.initialize_model_parallel(create_gloo_process_groups=False)
    model_parallel_cuda_manual_seed(0)
    seen = {"queue": {}}
    for name, flags in SHARDINGS.items():
        args = parse_arguments(f"{MODEL} {flags}".split())
        vars(args).update(options)
        model = distribute(build_model(args), args)
        buffer = model.param_and_grad_buffer
        sizes = [sum(p.numel() for p in group.params) for group in buffer.parameter_groups]
        together = {tuple(group) for group in buffer.bucket_to_bucket_group.values()}
        seen[name] = sorted(sum(sizes[bucket] for bucket in group) for group in together)
        seen["queue"][name] = model.module.suggested_RS_queue_capacity
    parallel_state.destroy_model_parallel()
    return seen


def buckets_of_0_21():
    return buckets() | {
        "split": buckets(megatron_fsdp_split_units=True),
        "own queue": buckets(suggested_communication_unit_size=12345)["queue"],
    }
