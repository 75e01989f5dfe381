"""Environment variables that Megatron-LM's and Bridge's training loops assert on."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from stepdiff.records.launch import parse_flags

CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
LOOP_MODULES = (b"megatron.training", b"megatron.bridge")  # megatron-core alone has no such checks
FSDP_FLAGS = {"use-megatron-fsdp", "use-torch-fsdp2"}
_EXCUSES = {*FSDP_FLAGS, "overlap-moe-expert-parallel-comm"}  # with these Megatron only warns
_SPLITS = ("tensor-model-parallel-size", "context-parallel-size")
_ATTENTION = {
    "flash": "NVTE_FLASH_ATTN",
    "fused": "NVTE_FUSED_ATTN",
    "unfused": "NVTE_UNFUSED_ATTN",
}


class Conflict(NamedTuple):
    name: str
    wanted: str  # "" to unset it
    why: str
    is_certain: bool = False  # in every version, on every GPU


def conflicts(args: Sequence[str], variables: Mapping[str, str]) -> Iterator[Conflict]:
    given = parse_flags(args)
    is_one = variables.get(CONNECTIONS) == "1"
    if is_one and FSDP_FLAGS & given.keys():
        yield Conflict(CONNECTIONS, "", "FSDP refuses it", is_certain=True)
    is_split = any(given.get(flag, "1") != "1" for flag in _SPLITS)
    if is_split and not is_one and not _EXCUSES & given.keys():
        why = "tensor and context parallelism need it to be 1, on GPUs before Blackwell"
        yield Conflict(CONNECTIONS, "1", why)
    backend = given.get("attention-backend", "auto")
    for own, name in _ATTENTION.items():
        expected = str(int(backend in ("auto", own)))
        if variables.get(name, expected) != expected:
            yield Conflict(name, "", f"the attention backend {backend} needs it to be {expected}")
    expands = "expandable_segments:True" in variables.get("PYTORCH_CUDA_ALLOC_CONF", "")
    has_graphs = given.get("cuda-graph-impl") == "transformer_engine"
    if expands and has_graphs and variables.get("NCCL_GRAPH_REGISTER") != "0":
        yield Conflict("NCCL_GRAPH_REGISTER", "0", "CUDA graphs with expandable segments need 0")
