"""Chooses the environment variables of a training process, and those that a run records."""

import os
import re
import shutil
import sys
from pathlib import Path

from stepdiff.records.secrets import is_secret_name

INSTALL_FOLDER = Path(__file__).parents[3]  # holds the package stepdiff
_SPEED_PREFIXES = (
    *("CUDA_", "CUBLAS", "CUDNN", "NCCL_", "NVTE_", "NVSHMEM_", "TRITON_", "TORCH", "PYTORCH"),
    *("OMP_", "MKL_", "OPENBLAS_", "MALLOC_", "MEGATRON_", "MCORE_", "PYTHONOPTIMIZE"),
)
_SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")
_PLACES = ("CUDA_VISIBLE_DEVICES", "NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "NCCL_COMM_ID")
# These differ from job to job or from terminal to terminal, or the launch sets them itself.
_INCIDENTAL = re.compile(
    r"(SLURM|OMPI_|PMI|MASTER_|LOCAL_|GROUP_|TORCHELASTIC_|STEPDIFF_|SSH_|JPY_|PYTEST_|PYDEVD_).*"
    r"|RANK|NODE_RANK|WORLD_SIZE|HOSTNAME|(OLD)?PWD|TMPDIR|TE?MP|PATH|_|PYTHONDONTWRITEBYTECODE"
    r"|CUDA_VISIBLE_DEVICES|NCCL_COMM_ID|XDG_(RUNTIME|SESSION).*|DISPLAY|MPLBACKEND"
    r"|TERM(_PROGRAM.*)?|COLUMNS|LINES|(GIT_)?PAGER|(FORCE_|NO_|CLI)?COLOR(TERM|_FORCE)?"
)
_OUTPUT_PLACE = re.compile(r"CACHE|DEBUG|DUMP|LOG|PIPE|TE?MP|EXTENSIONS_DIR")
_DEFAULTS = {"OMP_NUM_THREADS": "1"}  # torchrun's own choice, but it makes none for one process


def speed_variables(env: dict[str, str]) -> dict[str, str]:
    """Return the variables that may change speed or memory, but for paths and devices."""
    return {
        name: value
        for name, value in sorted((_DEFAULTS | dict(os.environ) | env).items())
        if name.startswith(_SPEED_PREFIXES) and name not in _PLACES and "/" not in value
    }


def native_variables() -> dict[str, str]:
    """Return the inherited variables that native libraries read, which the probe cannot see.

    Those that only say where a cache or a log goes are left out.
    """
    return {
        name: value
        for name, value in os.environ.items()
        if (name.startswith(_SPEED_PREFIXES) or name in _SEARCH_PATHS)
        and not (is_incidental(name) or ("/" in value and _OUTPUT_PLACE.search(name)))
    }


def is_incidental(name: str) -> bool:
    """Return whether a variable may change without changing what a run measures."""
    return bool(_INCIDENTAL.fullmatch(name)) or is_secret_name(name)


def process_environment(env: dict[str, str], overlay: Path, on_gpu: bool) -> dict[str, str]:
    variables = _DEFAULTS | dict(os.environ) | env
    variables.pop("MPLBACKEND", None)  # Jupyter's inline backend breaks a plain process
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # every launch would compile torch again
    inherited = [
        str(Path(p).resolve()) for p in variables.get("PYTHONPATH", "").split(os.pathsep) if p
    ]
    # The last entry lets the process import the probe where stepdiff is not installed.
    variables["PYTHONPATH"] = os.pathsep.join([str(overlay), *inherited, str(INSTALL_FOLDER)])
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
