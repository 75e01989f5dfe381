"""The environment variables of a training process."""

import os
from pathlib import Path

import stepdiff

_SPEED_PREFIXES = ("CUDA_", "CUBLAS", "CUDNN", "NCCL_", "NVTE_", "TORCH", "PYTORCH", "OMP_", "MKL_")
_PLACES = ("CUDA_VISIBLE_DEVICES", "NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_COMM_ID")
_DEFAULTS = {"OMP_NUM_THREADS": "1"}  # torchrun's own choice, but it makes none for one process


def speed_variables(env: dict[str, str]) -> dict[str, str]:
    """Those that may change speed or memory, less those that only name a path or a device."""
    return {
        name: value
        for name, value in sorted((_DEFAULTS | dict(os.environ) | env).items())
        if name.startswith(_SPEED_PREFIXES) and name not in _PLACES and "/" not in value
    }


def process_environment(env: dict[str, str], overlay: Path, on_gpu: bool) -> dict[str, str]:
    variables = _DEFAULTS | dict(os.environ) | env
    variables.pop("MPLBACKEND", None)  # Jupyter's inline backend breaks a plain process
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # every launch would compile torch again
    inherited = [
        str(Path(p).resolve()) for p in variables.get("PYTHONPATH", "").split(os.pathsep) if p
    ]
    probe_home = Path(stepdiff.__file__).parents[1]  # in case stepdiff is not installed
    variables["PYTHONPATH"] = os.pathsep.join([str(overlay), *inherited, str(probe_home)])
    if not on_gpu:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    return variables
