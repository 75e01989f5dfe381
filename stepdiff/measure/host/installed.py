"""What this Python has, found without importing any of it."""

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
    """Each need is a module, or `cublas`, with or without bounds such as `>=2.12`."""
    found = []
    for need in needs:
        name, bounds = _NEED.findall(need)[0]
        if name != "cublas" and not location_of(name):
            found.append(name)
        elif bounds and (version := _version_of(name)) and not satisfies(version, bounds):
            found.append(f"{need} (it has {version})")
    return found


def satisfies(version: str, bounds: str) -> bool:
    """A container's build of a release, such as 2.11.0a0+abc, counts as that release."""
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
    """Of each distribution, the one that comes first on the path."""
    found = reversed(list(metadata.distributions()))
    return {canonicalize_name(d.name): d.version for d in found if d.name and d.version}


def torch_cuda() -> str:
    """The CUDA that torch was built for, or "" for a build without."""
    torch = location_of("torch")
    file = torch and torch.with_name("version.py")
    return (runpy.run_path(str(file)).get("cuda") or "") if file and file.is_file() else ""


def _version_of(module: str) -> str:
    return _cublas_version() if module == "cublas" else installed_version(module)


def _cublas_version() -> str:
    """torch's wheel brings its own. A container has the system's."""
    major = torch_cuda().partition(".")[0]
    if version := installed_version("nvidia-cublas-cu12" if major == "12" else "nvidia-cublas"):
        return version
    command = [sys.executable, "-c", _ASK_CUBLAS, f"libcublasLt.so.{major}"]
    said = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    return f"{int(said[:-4])}.{int(said[-4:-2])}.{int(said[-2:])}" if said[:-4].isdigit() else ""
