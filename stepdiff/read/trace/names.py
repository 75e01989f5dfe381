"""Tells from a profiler event's name its site or library function, phase, and whether it waits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from stepdiff.megatron_facts.layout import PHASE_OF_FUNCTION
from stepdiff.read.source_paths import frame_in, source_files
from stepdiff.records.recordings.site import Frame
from stepdiff.records.recordings.trace import GARBAGE, PHASES, STAND_IN_ROWS

FORWARD, BACKWARD, OPTIMIZER, OTHER = range(len(PHASES))
NO_PHASE = -1
MAX_LABEL_LENGTH = 200

STEP_MARKER = re.compile(r"ProfilerStep#?\s*\d+")
_BACKWARD_NODE = re.compile(r"autograd::engine::evaluate_function: |\w+Backward\d*$")
_SYNC = re.compile(r"(?:cuda|cu|hip)\w*Synchronize|(?:cuda|hip)Memcpy(?:WithStream)?$")
_WAIT_FOR_WORK = re.compile(r"<built-in method wait of |_c10d_functional::wait_tensor$")
_COMMUNICATION = re.compile(
    # Transformer Engine's user buffers, and the collectives on torch's symmetric memory.
    r"nccl|rccl|nvshmem|deep_ep|hybrid_ep|userbuffers_|multimem_|(?:one|two)_shot_all_reduce",
    re.IGNORECASE,
)
_FRAME = re.compile(r"(.*)\(-?\d+\): (.*)", re.DOTALL)
_UNSTABLE = re.compile(r" at 0x[0-9a-fA-F]+|(?<=^nn\.Module: )(\w+)_\d+$")
_OPTIMIZER_FILE = re.compile(r"(?:^|/)(?:optim|optimizers?)(?:/|\.py)|clip_grad")
_PHASE_OF_FUNCTION = {name: PHASES.index(phase) for name, phase in PHASE_OF_FUNCTION.items()}


@dataclass
class Names:
    """Columns with one entry for each name in the trace."""

    label: np.ndarray  # into `labels`
    labels: list[str]
    site: np.ndarray  # time may be charged to it
    phase: np.ndarray
    builtin: np.ndarray
    backward_node: np.ndarray
    sync: np.ndarray
    waits_for_work: np.ndarray  # a collective's, which blocks the host if gloo carries it


def classify(names: list[str], python_stacks: bool) -> Names:
    located = {name: match for name in names if (match := _FRAME.fullmatch(name))}
    files = source_files(match[1] for match in located.values())
    frames = {name: frame_in(files[match[1]], match[2]) for name, match in located.items()}
    described = [
        _describe_frame(frames[name]) if name in frames else _describe_other(name, python_stacks)
        for name in names
    ]
    labels, sites, phases = zip(*described, strict=True)
    order = numbered(labels)
    return Names(
        label=np.array([order[label] for label in labels], np.int32),
        labels=list(order),
        site=np.array(sites),
        phase=np.array(phases, np.int8),
        builtin=np.array([name.startswith("<built-in") for name in names]),
        backward_node=np.array([bool(_BACKWARD_NODE.match(name)) for name in names]),
        sync=np.array([bool(_SYNC.match(name)) for name in names]),
        waits_for_work=np.array([bool(_WAIT_FOR_WORK.match(name)) for name in names]),
    )


def numbered(keys: Iterable) -> dict:
    """Number keys in sorted order, so that the order of a file's events does not matter."""
    return {key: at for at, key in enumerate(sorted(set(keys)))}


def is_communication(kernel: str) -> bool:
    return bool(_COMMUNICATION.search(kernel))


def short_kernel_name(name: str) -> str:
    """Keep the start of a kernel's name, as templates make it thousands of letters long."""
    bare = re.sub(r"^void |at::native::|\(anonymous namespace\)::", "", name)
    return bare if len(bare) <= 120 else bare[:117] + "..."


def _describe_frame(frame: Frame) -> tuple[str, bool, int]:
    for module, row in STAND_IN_ROWS.items():
        if frame.path.startswith(module):
            return row, True, NO_PHASE
    phase = _PHASE_OF_FUNCTION.get(frame.function, NO_PHASE)
    if _OPTIMIZER_FILE.search(frame.path) and frame.function not in ("<module>", "main"):
        phase = OPTIMIZER
    return str(frame.site), frame.origin == "program", phase


def _describe_other(name: str, python_stacks: bool) -> tuple[str, bool, int]:
    if name == GARBAGE:
        return name, True, NO_PHASE
    phase = NO_PHASE
    if _BACKWARD_NODE.match(name) or name.startswith("<built-in method run_backward "):
        phase = BACKWARD
    elif name.startswith("nn.Module: "):
        phase = FORWARD
    elif name.startswith("Optimizer."):
        phase = OPTIMIZER
    label = _UNSTABLE.sub(lambda match: match[1] or "", name)[:MAX_LABEL_LENGTH]
    return (label, False, phase) if python_stacks else (f"({label})", True, phase)
