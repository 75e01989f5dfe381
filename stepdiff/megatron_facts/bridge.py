"""Which Bridge goes with which megatron-core, and which of its dependencies training imports."""

import re
from pathlib import Path

from stepdiff.records.tree import major_and_minor

PINNED_BRIDGE = "0.8.0"
# From 0.20 on megatron-core lacks this function, and every Bridge before the pinned one imports it.
_DROPPED = ("megatron/core/dist_checkpointing/strategies/torch.py", "def get_async_strategy")
_DROPPED_IN = (0, 20)

# Bridge asks for many more, some of which must be compiled. The versions are env/gpu.txt's.
IMPORTED_BY_TRAINING = {
    "accelerate": "1.15.0",
    "datasets": "5.2.0",
    "diffusers": "0.43.0",
    "einops": "0.8.2",
    "hydra-core": "1.3.8",
    "nvidia-modelopt": "0.49.0",
    "omegaconf": "2.3.1",
    "peft": "0.21.0",
    "regex": "2026.12.23",
    "rich": "15.0.0",
    "six": "1.17.0",
    "tensorboard": "2.22.0",
    "transformers": "5.23.0",
}
THROUGH_CORE = ("nvidia-modelopt",)  # Bridge asks for these as extras of megatron-core
# Others are compiled against these, so an overlay never shadows them.
LEFT_TO_THE_MACHINE = ("torch", "torchvision", "triton", "transformer-engine", "megatron-core")


def needs_pinned_bridge(megatron: Path) -> bool:
    """Return whether a Bridge older than the pinned one fails on the Megatron in this folder."""
    file, function = _DROPPED
    return core_release(megatron) >= _DROPPED_IN and function not in _text(megatron / file)


def is_older_than_pinned(bridge: str) -> bool:
    """Return whether a Bridge is too old. A nightly build of the pinned release is not."""
    return () < major_and_minor(bridge) < major_and_minor(PINNED_BRIDGE)


def core_release(megatron: Path) -> tuple[int, ...]:
    """Return the major and minor version of the Megatron in a folder, or () if it has none."""
    text = _text(megatron / "megatron/core/package_info.py")
    return tuple(map(int, re.findall(r"^(?:MAJOR|MINOR) = (\d+)", text, re.MULTILINE)))


def _text(file: Path) -> str:
    return file.read_text(errors="replace") if file.is_file() else ""
