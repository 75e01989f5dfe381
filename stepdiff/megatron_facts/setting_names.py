"""Tells from the name of a flag, a key, a variable or a package whether it affects a run."""

import re

# Nearly every training has one of these, and hardly anything else does.
_OF_A_TRAINING = re.compile(
    r"batch_size|num_(layers|experts|attention_heads)|hidden_size|seq_len|max_length|train_iters"
    r"|(model|context|sequence|expert|pipe|data|tensor|pipeline)_parallel|recompute_|moe_|fsdp"
    r"|(?<![a-z])(bf16|fp16|fp8|lr)(?![a-z])|distributed_optimizer|overlap_(grad|param)|cuda_graph"
    r"|zero_(stage|optimization)|(log|eval|save)_interval|weight_decay|attention_backend|flash_attn"
)
_MACHINERY = re.compile(
    r"parallel|overlap|fus(ed|ion)|shard|zero|deepspeed|offload|recomput|checkpoint_act|precision"
    r"|dtype|fp\d|determin|graph|compile|bucket|attention|attn|dropout|optimizer|seed|(^|_)gc(_|$)"
)
# Where things are kept, what they are called, and whom to tell.
_LABEL = re.compile(
    r"(^|\.)(wandb|mlflow|comet|swanlab|one_logger|app_tag|master|rdzv)_"
    r"|(^|[_.])(paths?|dirs?|files?|filepath|folder|home|root|prefix|host(name)?s?|addr(ess)?|port"
    r"|ip|url|uri|(exp|experiment|run|job|project)_name|project|entity|user|account|email|tags?"
    r"|(run|job)_id|save|load|pretrained_checkpoint|comment|description|api_key)$"
    r"|(^|\.)(name|(local_|node_)?rank|pythonpath)$"
)
_TUNING_VARIABLE = re.compile(
    r"(CUDA|[NRH]CCL|NVTE|TORCH\w*|PYTORCH|CUBLAS(LT)?|CUDNN|OMP|UB|NVSHMEM|TRITON|HSA|HIP|FLASH"
    r"|MAMBA|NVIDIA_TF32)_"
)
_TRAINING_PACKAGE = re.compile(
    r"megatron|mbridge|bridge$|patches$|(py)?torch$|transformer-engine|triton|apex|flash-?attn"
    r"|nccl|cudnn|cublas|cuda(-runtime|$)|deepspeed|deep-(ep|gemm)|grouped-gemm|mamba|causal-conv"
    r"|nemo|ms-swift|verl|slime|vllm|sglang|transformers$|torchtitan|python$|modelopt"
)
# The options that begin with a feature's name do nothing while the option of that name is off.
# These features are switched on under other names.
OTHER_SWITCHES = {"cuda_graph": ("cuda_graph_impl", "enable_cuda_graph", "external_cuda_graph")}
# These fields of Megatron's configuration hold objects that it makes from other settings.
MADE_FROM_OTHERS = ("tokenizer", "grad_sync_func", "no_sync_func", "param_sync_func")
# Megatron takes other kernels when one of these is missing, and at most warns.
OPTIONAL_PACKAGES = ("transformer-engine", "apex", "flash-attn", "deep-ep")


def _plain(name: str) -> str:
    return name.lower().replace("-", "_")


def is_of_a_training(name: str) -> bool:
    return bool(_OF_A_TRAINING.search(_plain(name)))


def is_known_to_matter(name: str) -> bool:
    """Return whether the name is known to affect a run. Other names may do so too."""
    return is_of_a_training(name) or bool(_MACHINERY.search(_plain(name)))


def is_label(name: str) -> bool:
    """Return whether the name only says where things go or what they are called.

    `optimizer.name` is a choice, and no label.
    """
    is_a_choice = name.endswith(".name") and is_known_to_matter(name)
    return bool(_LABEL.search(_plain(name))) and not is_a_choice


def is_tuning_variable(name: str) -> bool:
    return bool(_TUNING_VARIABLE.match(name))


def is_training_package(name: str) -> bool:
    return bool(_TRAINING_PACKAGE.search(name.lower().replace("_", "-")))
