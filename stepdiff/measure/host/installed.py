"""Finds the packages that this Python has, without importing any of them."""

import importlib.util
import re
import runpy
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

_NEED = re.compile(r"([^<>=!~ ]*) *(.*)")
_ASK_CUBLAS = (
    "import ctypes, sys; ask = ctypes.CDLL(sys.argv[1]).cublasLtGetVersion; print(ask())"  # 130401
)


def unmet(needs: Iterable[str]) -> list[str]:
    """List the needs that are not met. Each is a module or `cublas`, with bounds like `>=2.12`."""
    found = []
    for need in needs:
        name, bounds = _NEED.findall(need)[0]
        if name != "cublas" and not location_of(name):
            found.append(name)
        elif bounds and (version := _version_of(name)) and not satisfies(version, bounds):
            found.append(f"{need} (it has {version})")
    return found


def satisfies(version: str, bounds: str) -> bool:
    """Return whether a version is within bounds. A build such as 2.11.0a0+abc counts as 2.11.0."""
    release = re.match(r"[\d.]*\d", version)
    try:
        return not release or SpecifierSet(bounds).contains(release[0])
    except InvalidSpecifier:
        return False


def location_of(module: str) -> Path | None:
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    return Path(spec.origin or next(iter(spec.submodule_search_locations or ()), ""))


def installed_version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except (metadata.PackageNotFoundError, ValueError):
        return ""


def installed_versions() -> dict[str, str]:
    """Return the version of each distribution, from the copy that comes first on the path."""
    found = reversed(list(metadata.distributions()))
    return {canonicalize_name(d.name): d.version for d in found if d.name and d.version}


def torch_cuda() -> str:
    """Return the CUDA version that torch was built for, or "" for a build without CUDA."""
    torch = location_of("torch")
    file = torch and torch.with_name("version.py")
    return (runpy.run_path(str(file)).get("cuda") or "") if file and file.is_file() else ""


def _version_of(module: str) -> str:
    return _cublas_version() if module == "cublas" else installed_version(module)


def _cublas_version() -> str:
    """Return the version of the cuBLAS that torch's wheel brings, or else of the system's."""
    major = torch_cuda().partition(".")[0]
    if version := installed_version("nvidia-cublas-cu12" if major == "12" else "nvidia-cublas"):
        return version
    command = [sys.executable, "-c", _ASK_CUBLAS, f"libcublasLt.so.{major}"]
    said = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return f"{int(said[:-4])}.{int(said[-4:-2])}.{int(said[-2:])}" if said[:-4].isdigit() else ""
