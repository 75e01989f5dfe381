"""Compiles the one library of Megatron's that only its wheels bring along.

Megatron would run `make` on global rank 0 alone, with whichever `python3` is on the PATH.
"""

import os
import shlex
import shutil
import sysconfig
from pathlib import Path

from stepdiff.measure.host.installed import location_of
from stepdiff.measure.sources.git_and_uv import ToolError, call
from stepdiff.megatron_facts.layout import DATASET_HELPERS

SOURCE = f"{DATASET_HELPERS}/helpers.cpp"
LIBRARY = f"{DATASET_HELPERS}/helpers_cpp{sysconfig.get_config_var('EXT_SUFFIX')}"
_FLAGS = ("-O3", "-shared", "-std=c++17", "-fPIC")  # those of Megatron's Makefile


def lacks_helpers(megatron: Path) -> bool:
    return (megatron / SOURCE).is_file() and not (megatron / LIBRARY).is_file()


def mark_as_compiled(overlay: Path) -> None:
    """`make` would replace a library that is older than its source, and so damage the overlay."""
    source, library = overlay / SOURCE, overlay / LIBRARY
    if source.is_file() and library.is_file() and library.stat().st_mtime < source.stat().st_mtime:
        own = shutil.copy(library, library.with_suffix(".new"))  # it is a link into another layer
        Path(own).replace(library)


def compile_helpers(megatron: Path, target: Path) -> None:
    # torch ships pybind11's headers too.
    if not (package := location_of("pybind11") or location_of("torch")):
        raise ToolError("neither pybind11 nor torch is installed")
    headers = [f"-I{package.parent / 'include'}", f"-I{sysconfig.get_path('include')}"]
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    (target / DATASET_HELPERS).mkdir(parents=True)
    call([*compiler, *_FLAGS, *headers, megatron / SOURCE, "-o", target / LIBRARY], {**os.environ})
