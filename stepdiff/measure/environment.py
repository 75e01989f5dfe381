"""The environment variables of a training process."""

import os
import shutil
import sys
from collections.abc import Collection
from pathlib import Path

import stepdiff
from stepdiff.records.secrets import is_secret_name

_SPEED_PREFIXES = (
    *("CUDA_", "CUBLAS", "CUDNN", "NCCL_", "NVTE_", "NVSHMEM_", "TRITON_", "TORCH", "PYTORCH"),
    *("OMP_", "MKL_", "OPENBLAS_", "MALLOC_", "MEGATRON_", "MCORE_", "PYTHONOPTIMIZE"),
)
# These differ from job to job or from node to node, or torchrun sets them itself.
_OF_THE_JOB = ("SLURM", "OMPI_", "PMI", "MASTER_", "LOCAL_", "GROUP_", "TORCHELASTIC_", "STEPDIFF_")
_OF_THE_SHELL = ("RANK", "NODE_RANK", "WORLD_SIZE", "HOSTNAME", "PWD", "TMPDIR", "PATH")
_PLACES = ("CUDA_VISIBLE_DEVICES", "NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_COMM_ID")
_DEFAULTS = {"OMP_NUM_THREADS": "1"}  # torchrun's own choice, but it makes none for one process


def speed_variables(env: dict[str, str]) -> dict[str, str]:
    """Those that may change speed or memory, less those that only name a path or a device."""
    return {
        name: value
        for name, value in sorted((_DEFAULTS | dict(os.environ) | env).items())
        if name.startswith(_SPEED_PREFIXES) and name not in _PLACES and "/" not in value
    }


def inherited_variables(names: Collection[str]) -> dict[str, str]:
    """Those of `names` that are set here, and mean the same in the next job."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in names
        and not (name.startswith(_OF_THE_JOB) or name in _OF_THE_SHELL + _PLACES)
        and not is_secret_name(name)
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
    # Makefiles and compilers that a script starts look for `python3` and `ninja` on the PATH.
    own, path = Path(sys.executable).parent, variables.get("PATH", os.defpath)
    if shutil.which("python3", path=path) != str(own / "python3"):
        variables["PATH"] = os.pathsep.join([str(own), path])
    # Megatron and Bridge ask git about their own folder, and would take the commit of whichever
    # repository holds the cache for part of their version.
    ceilings = [str(overlay.resolve().parent), variables.get("GIT_CEILING_DIRECTORIES")]
    variables["GIT_CEILING_DIRECTORIES"] = os.pathsep.join(filter(None, ceilings))
    variables.pop("GIT_DIR", None)  # git sets it for a hook, and it outranks the ceiling
    if not on_gpu:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    return variables
