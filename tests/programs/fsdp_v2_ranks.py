"""What each of four ranks does in the tests of the latency patches and the core driver."""

import hashlib
import tempfile
import weakref
from functools import partial
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from arguments import config_from, parse_arguments
from gpt import build_model
from megatron.core import optimizer as optimizers
from megatron.core import parallel_state
from megatron.core.distributed.fsdp.src.megatron_fsdp import experimental as fsdp
from megatron.core.distributed.fsdp.src.megatron_fsdp.experimental.parameter_group import (
    sync_model_weights_from_main_weights,
)
from megatron.core.distributed.fsdp.src.megatron_fsdp.uneven_dtensor import (
    preprocess_state_dict_for_uneven_dtensor,
)
from megatron.core.optimizer import fully_sharded_optimizer
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from mock_data import microbatches
from sharding import distribute
from stream_ranks import enqueued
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
UNCLIPPED = "--clip-grad 1e9"
ZERO_1 = "--data-parallel-sharding-strategy optim"
TWO_EXPERTS = "--num-experts 2 --expert-model-parallel-size 1"  # a router has two rows
# Each step's number of microbatches, and the `set_to_none` of the zero_grad before it.
STEPS = [(2, True), (1, False), (3, False), (2, True)]


def digest(tensors):
    raw = (tensor.detach().contiguous().view(-1).view(torch.uint8).numpy() for tensor in tensors)
    return hashlib.sha256(b"".join(array.tobytes() for array in raw)).hexdigest()


def freeze(model, trainable):
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(any(part in name for part in trainable))
    # As fine-tuning libraries do, so that every layer still runs backward.
    model.module.embedding.register_forward_hook(
        lambda module, inputs, output: output.detach().requires_grad_()
    )


def optimizer_for(model, args):
    return optimizers.get_megatron_optimizer(
        config_from(args, optimizers.OptimizerConfig), [model], use_gloo_process_groups=False
    )


def resumed(optimizer, model, args):
    """A new optimizer, with the state of this one from a checkpoint on disk."""

    def state(optimizer, is_loading):
        return preprocess_state_dict_for_uneven_dtensor(
            optimizer.sharded_state_dict({}, is_loading)
        )

    with tempfile.TemporaryDirectory() as own, torch.no_grad():
        dist.broadcast_object_list(folder := [own])
        dcp.save(state(optimizer, False), checkpoint_id=folder[0])
        weights = {name: weight.clone() for name, weight in model.named_parameters()}
        optimizer = optimizer_for(model, args)
        dcp.load(loaded := state(optimizer, True), checkpoint_id=folder[0])
        optimizer.load_state_dict(loaded)
        for name, weight in model.named_parameters():  # making room for the state took a step
            weight.copy_(weights[name])
        sync_model_weights_from_main_weights(model.parameters())
        dist.barrier()
    return optimizer


def train_gpt(flags, steps=STEPS, trainable=(), resume_at=None):
    args = parse_arguments(f"{MODEL} {flags}".split())
    parallel_state.initialize_model_parallel(
        expert_model_parallel_size=args.expert_model_parallel_size,
        num_distributed_optimizer_instances=args.num_distributed_optimizer_instances,
        create_gloo_process_groups=False,
        distributed_timeout_minutes=2,
    )
    torch.manual_seed(0)
    model_parallel_cuda_manual_seed(0)
    model = build_model(args)
    if trainable:
        freeze(model, trainable)
    model = distribute(model, args)
    optimizer = optimizer_for(model, args)
    data, results = microbatches(args, dist.get_rank()), []
    for args.num_microbatches, set_to_none in steps:
        if len(results) == resume_at:
            optimizer = resumed(optimizer, model, args)
        stepper = SimpleNamespace(
            step=optimizer.step, zero_grad=partial(optimizer.zero_grad, set_to_none)
        )
        results.append(train_step(model, stepper, data, args))
    losses, grad_norms = zip(*results, strict=True)
    seen = {"losses": losses, "grad_norms": grad_norms}
    if args.megatron_fsdp_version == 2:
        saved = optimizer.sharded_state_dict({})["state"]
        seen |= {
            "parameters": digest(p.to_local() for p in model.parameters()),
            "shard_sizes": [
                [p.to_local().numel() for p in group["params"]] for group in optimizer.param_groups
            ],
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


def gradients_after(disturb, script=False):
    """Two backward passes, on different inputs. Returns their gradients, and the right ones."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Sequential(nn.Linear(4, 2)))
    batches = [torch.randn(3, 4, requires_grad=True) for _ in range(2)]
    right = [torch.autograd.grad(model(x).sum(), list(model.parameters())) for x in batches]
    if script:
        model[2] = torch.jit.script(model[2])
    group, passes = shard(model), []
    for batch in batches:
        if passes:
            disturb(model, group)
        model.zero_grad()
        model(batch).sum().backward()
        gradients = [parameter.grad for parameter in model.parameters()]
        assert all(g.dtype == torch.float32 and not g.requires_grad for g in gradients)
        dist.all_gather_object(ranks := [None] * 4, [g.to_local().clone() for g in gradients])
        # The inner mesh axis is the more significant one in the order of shards.
        passes.append(map(torch.cat, zip(*(ranks[rank] for rank in (0, 2, 1, 3)), strict=True)))
    return [
        torch.cat([gradient.view(-1) for gradients in both for gradient in gradients]).tolist()
        for both in (passes, right)
    ]


def reallocate_gradients(model, group):
    storage = group.main_grad.local_buffer.untyped_storage()
    size, address = storage.nbytes(), storage.data_ptr()
    storage.resize_(size * 64)  # copies, so the new block cannot be the old one
    assert storage.data_ptr() != address
    group.main_grad.local_buffer.fill_(float("nan"))


def replace_submodule(model, group):
    model.former = [model[2]]  # kept alive, so that a weak reference to it would still resolve
    model[2] = nn.Sequential(nn.Linear(4, 2))
    group.bind_sharded_parameters()


def swap_gradients(model, group):
    """As `Module.to` does."""
    for parameter in model.parameters():
        gradient, parameter.grad = parameter.grad, None
        torch.utils.swap_tensors(gradient, gradient * 0.5)


def to_each_gradient(change):
    return lambda model, group: [change(parameter.grad) for parameter in model.parameters()]


def to_first_weight(change):
    def disturb(model, group):
        weight = group.fsdp_parameters[0].unsharded
        group._unsharded_model_weight.reallocate_storage()
        weight.data = change(weight.data)

    return disturb


DISTURBANCES = {
    "gradients reallocated": reallocate_gradients,
    "submodule replaced": replace_submodule,
    "local gradient replaced": to_each_gradient(
        lambda grad: setattr(grad, "_local_tensor", grad._local_tensor * 0.5)
    ),
    "local gradient's data replaced": to_each_gradient(
        lambda grad: setattr(grad._local_tensor, "data", grad._local_tensor * 0.5)
    ),
    "local gradient transposed": to_each_gradient(lambda grad: grad._local_tensor.t_()),
    "gradient swapped": swap_gradients,
    "gradient's data cast": to_each_gradient(lambda grad: setattr(grad, "data", grad.double())),
    "gradient made a leaf": to_each_gradient(lambda grad: grad.requires_grad_()),
    "weight replaced": to_first_weight(torch.zeros_like),
    "weight transposed": to_first_weight(torch.t),
    "weight narrowed": to_first_weight(lambda weight: weight[1:]),
}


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


def as_with_transformer_engine(at_least_2_18):
    """From 2.18 on, the release keeps empty shards in the optimizer."""
    for module in (optimizers, fully_sharded_optimizer):
        module.is_te_min_version = lambda version: at_least_2_18


def mostly_frozen(resume_at=None):
    """Two of the four ranks own no part of the router."""
    flags = f"{V2} {UNTIED} {TWO_EXPERTS} {UNCLIPPED}"
    train = partial(train_gpt, steps=[(1, True), (2, False), (1, True)], resume_at=resume_at)
    return {
        "routers": train(f"{flags} {ZERO_1}", trainable=["router"]),
        "routers and a norm": train(f"{flags} {HYBRID}", trainable=["router", "final_layernorm"]),
    }


def clipped():
    as_with_transformer_engine(at_least_2_18=True)
    return {"clipped": train_gpt(f"{V2} {HYBRID} {UNTIED} --clip-grad 0.01")}


def unclipped(resume_at=None):
    as_with_transformer_engine(at_least_2_18=True)
    return mostly_frozen(resume_at) | {
        "hybrid": train_gpt(f"{V2} {HYBRID} {UNTIED} {IN_BF16} {UNCLIPPED}"),
        "tied": train_gpt(f"{V2} {UNCLIPPED}"),
        "zero-1": train_gpt(f"{V2} {ZERO_1} {UNTIED} {UNCLIPPED}"),
        "streams": enqueued(),
    }


def reference():
    return clipped() | unclipped()


def everything():
    seen = unclipped(resume_at=1) | {"storage": storage_left_behind()}
    seen["disturbed"] = {name: gradients_after(how) for name, how in DISTURBANCES.items()}
    seen["disturbed"]["scripted child"] = gradients_after(lambda *_: None, script=True)
    as_with_transformer_engine(at_least_2_18=False)
    return seen | {f"{name}, older engine": result for name, result in mostly_frozen(1).items()}
