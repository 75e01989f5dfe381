"""What each of four ranks does in the tests of the latency patches and the core driver."""

import hashlib
import weakref
from types import SimpleNamespace

import torch
import torch.distributed as dist
from arguments import config_from, parse_arguments
from gpt import build_model
from megatron.core import optimizer as optimizers
from megatron.core import parallel_state
from megatron.core.distributed.fsdp.src.megatron_fsdp import experimental as fsdp
from megatron.core.optimizer import fully_sharded_optimizer
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from mock_data import microbatches
from sharding import distribute
from torch import nn
from torch.distributed.tensor import Partial, Replicate, Shard, init_device_mesh
from training_loop import train_step

MODEL = """--bf16 --swiglu --disable-bias-linear --normalization RMSNorm --hidden-size 16
--num-attention-heads 2 --position-embedding-type rope --seq-length 8 --vocab-size 128
--attention-dropout 0 --hidden-dropout 0 --num-experts 4 --moe-layer-freq [0,1]
--moe-token-dispatcher-type alltoall --expert-model-parallel-size 2 --lr 1e-3
--megatron-fsdp-main-grads-dtype fp32"""
UNTIED = "--untie-embeddings-and-output-weights"
V1 = "--use-megatron-fsdp --data-parallel-sharding-strategy optim_grads_params"
V2 = f"{V1} --megatron-fsdp-version 2"
HYBRID = "--num-distributed-optimizer-instances 2 --outer-dp-sharding-strategy optim"
IN_BF16 = "--grad-reduce-in-bf16 --megatron-fsdp-main-grads-dtype auto"
# Each step's number of microbatches, and the `set_to_none` of the zero_grad before it.
STEPS = [(2, True), (1, False), (3, False), (2, True)]


def digest(tensors):
    raw = (tensor.detach().contiguous().view(-1).view(torch.uint8).numpy() for tensor in tensors)
    return hashlib.sha256(b"".join(array.tobytes() for array in raw)).hexdigest()


def train_gpt(flags, steps=STEPS):
    args = parse_arguments(f"{MODEL} {flags}".split())
    parallel_state.initialize_model_parallel(
        expert_model_parallel_size=2,
        num_distributed_optimizer_instances=args.num_distributed_optimizer_instances,
        create_gloo_process_groups=False,
    )
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    model = distribute(build_model(args), args)
    optimizer = optimizers.get_megatron_optimizer(
        config_from(args, optimizers.OptimizerConfig), [model], use_gloo_process_groups=False
    )
    data, results = microbatches(args, dist.get_rank()), []
    for args.num_microbatches, set_to_none in steps:
        stepper = SimpleNamespace(
            step=optimizer.step, zero_grad=lambda flag=set_to_none: optimizer.zero_grad(flag)
        )
        results.append(train_step(model, stepper, data, args))
    losses, grad_norms = zip(*results, strict=True)
    seen = {"losses": losses, "grad_norms": grad_norms}
    if args.megatron_fsdp_version == 2:
        saved = optimizer.sharded_state_dict({})["state"]
        seen |= {
            "parameters": digest(p.to_local() for p in model.parameters()),
            "empty_shards": sum(p.to_local().numel() == 0 for p in optimizer.get_parameters()),
            "saved_moments": sorted(name for name in saved if "exp_avg" in saved[name]),
        }
    parallel_state.destroy_model_parallel()
    return seen


def three_ways_to_shard():
    ways = {"ddp": "", "v1": f"{V1} {HYBRID}", "v2": f"{V2} {HYBRID}"}
    return {name: train_gpt(f"{UNTIED} {flags}", [(2, True)] * 3) for name, flags in ways.items()}


def shard(model):
    placements = fsdp.Placements(
        dp_axes=[0, 1],
        parameter=[Replicate(), Shard(0)],
        gradient=[Partial("avg"), Shard(0)],
        optimizer=[Shard(0), Shard(0)],
    )
    mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("outer", "inner"))
    with fsdp.fully_shard_context(fsdp.FsdpContext()):
        fsdp.fully_shard(model, mesh, placements)
    (group,) = model.parameter_groups
    return group


def gradients_after(disturb):
    """Two backward passes on the same input. Returns both passes' gradients, and the right ones."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 2))
    batch = torch.randn(3, 4, requires_grad=True)
    right = torch.autograd.grad(model(batch).sum(), list(model.parameters()))
    group, passes = shard(model), []
    for _ in range(2):
        model.zero_grad()
        model(batch).sum().backward()
        gathered = [[None] * 4 for _ in right]
        for shards, parameter in zip(gathered, model.parameters(), strict=True):
            dist.all_gather_object(shards, parameter.grad.to_local().clone())
        # The inner mesh axis is the more significant one in the order of shards.
        passes.append([torch.cat([shards[rank] for rank in (0, 2, 1, 3)]) for shards in gathered])
        disturb(model, group)
    return [
        torch.cat([gradient.view(-1) for gradient in gradients]).tolist()
        for gradients in (*passes, right)
    ]


def reallocate_gradients(model, group):
    storage = group.main_grad.local_buffer.untyped_storage()
    size, address = storage.nbytes(), storage.data_ptr()
    storage.resize_(size * 64)  # copies, so the new block cannot be the old one
    assert storage.data_ptr() != address
    group.main_grad.local_buffer.fill_(float("nan"))


def replace_data(model, group):
    weight = group.fsdp_parameters[0].unsharded
    weight.data = torch.zeros(weight.shape)


def replace_submodule(model, group):
    model.former = [model[2]]  # kept alive, so that a weak reference to it would still resolve
    model[2] = nn.Linear(6, 2)
    group.bind_sharded_parameters()


def storage_left_behind():
    """The garbage collector is off, so a reference cycle would show too."""
    model = nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 2))
    group = shard(model)
    temporaries, allocate = [], type(group).allocate_partial_grad_buffer

    def watched(group):
        buffer = allocate(group)
        temporaries.append(weakref.ref(buffer.local_buffer.untyped_storage()))
        return buffer

    type(group).allocate_partial_grad_buffer = watched
    model(torch.ones(1, 4, requires_grad=True)).sum().backward()
    type(group).allocate_partial_grad_buffer = allocate
    seen = {
        "temporaries": [storage() is not None for storage in temporaries],
        "gathered_bytes": group._unsharded_model_weight.local_buffer.untyped_storage().nbytes(),
    }
    storages = [
        weakref.ref(buffer.local_buffer.untyped_storage())
        for buffer in (group.main_weight, group.model_weight, group.main_grad)
    ]
    del model, group
    return seen | {"outlive_the_model": [storage() is not None for storage in storages]}


def gathers_after_a_step():
    """One row of weights is all on one rank. Every rank has to gather it again after a step."""
    parallel_state.initialize_model_parallel(create_gloo_process_groups=False)
    model = nn.Linear(4, 1, bias=False)
    group = shard(model)
    model(torch.ones(1, 4, requires_grad=True)).sum().backward()
    own = [parameter for parameter in model.parameters() if parameter.to_local().numel()]
    model.config, model.ddp_config = SimpleNamespace(num_moe_experts=None), None
    optimizer = fully_sharded_optimizer.FullyShardedOptimizer(
        torch.optim.SGD([{"params": own}]), optimizers.OptimizerConfig(), None, None, [model]
    )
    optimizer.step_with_ready_grads()
    parallel_state.destroy_model_parallel()
    return group._model_weight_is_stale


def everything():
    seen = {"gathers_after_a_step": gathers_after_a_step(), "storage": storage_left_behind()}
    for disturb in (reallocate_gradients, replace_data, replace_submodule):
        seen[disturb.__name__] = gradients_after(disturb)
    # As with Transformer Engine 2.18, under which the release keeps empty shards in the optimizer.
    for module in (optimizers, fully_sharded_optimizer):
        module.is_te_min_version = lambda version: True
    unclipped = "--clip-grad 1e9"
    return seen | {
        "hybrid": train_gpt(f"{V2} {HYBRID} {UNTIED} {IN_BF16} {unclipped}"),
        "tied": train_gpt(f"{V2} {unclipped}"),
        "zero-1": train_gpt(f"{V2} --data-parallel-sharding-strategy optim {UNTIED} {unclipped}"),
        "clipped": train_gpt(f"{V2} {HYBRID} {UNTIED} --clip-grad 0.01"),
    }
