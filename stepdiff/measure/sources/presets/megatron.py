"""Supplies what a version of Megatron may lack: its dataset library, and its training loop."""

import os
import shlex
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path

from stepdiff.measure.host.installed import location_of
from stepdiff.measure.sources.fetch import Fetched, Sources
from stepdiff.measure.sources.git_and_uv import ToolError, call
from stepdiff.measure.sources.repository import Repository
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.digest import file_sha256
from stepdiff.records.errors import InputError
from stepdiff.records.run import Source

_DATASETS = "megatron/core/datasets"
_TRAINING = "megatron/training"
_FLAGS = ("-O3", "-shared", "-std=c++17", "-fPIC")  # those of Megatron's Makefile
LIBRARY_SOURCE = f"{_DATASETS}/helpers.cpp"
LIBRARY = f"{_DATASETS}/helpers_cpp{sysconfig.get_config_var('EXT_SUFFIX')}"


def lacks_dataset_library(folder: Path) -> bool:
    return (folder / LIBRARY_SOURCE).is_file() and not (folder / LIBRARY).is_file()


def dataset_library(megatron: Fetched, sources: Sources) -> list[Path]:
    """Return a layer with the compiled library, if it is missing and can be built.

    Only wheels bring it along. Megatron itself would run `make` on global rank 0 alone, with
    whichever `python3` is on the PATH. A script that reads no dataset of Megatron's needs none.
    """
    if not lacks_dataset_library(megatron.folder):
        return []
    source = megatron.folder / LIBRARY_SOURCE

    def compile_into(folder: Path) -> Source:
        # torch ships pybind11's headers too.
        if not (package := location_of("pybind11") or location_of("torch")):
            raise ToolError("neither pybind11 nor torch is installed")
        headers = [f"-I{package.parent / 'include'}", f"-I{sysconfig.get_path('include')}"]
        compiler = shlex.split(os.environ.get("CXX") or "g++")
        (folder / _DATASETS).mkdir(parents=True)
        call([*compiler, *_FLAGS, *headers, source, "-o", folder / LIBRARY], {**os.environ})
        return Source()

    key = [file_sha256(source), sys.implementation.cache_tag]  # many commits share one layer
    name = "Megatron's dataset helpers"
    return sources.optional_layer(name, key, compile_into, needs_network=False)


def mark_as_compiled(overlay: Path) -> None:
    """Make the library newer than its source, or `make` would replace it and damage the overlay."""
    source, library = overlay / LIBRARY_SOURCE, overlay / LIBRARY
    if source.is_file() and library.is_file() and library.stat().st_mtime < source.stat().st_mtime:
        own = shutil.copy(library, library.with_suffix(".new"))  # it is a link into another layer
        Path(own).replace(library)


def training_loop(megatron: Fetched, sources: Sources) -> list[Path]:
    """Return a layer with the release's training loop, from its tag, if its wheel has none.

    A script that needs only the core runs without. The probe fails any other script that then takes
    the training loop of another Megatron.
    """
    release = megatron.source.release
    if not release or (megatron.folder / _TRAINING).is_dir() or megatron.source.commit:
        return []

    def extract(folder: Path) -> Source:
        repository, tag = Repository(MEGATRON, sources.cache), MEGATRON.tag_of(release)
        if not repository.has_tag(tag):
            raise InputError(f"{repository.public_url} has no tag {tag}")
        with tempfile.TemporaryDirectory(dir=folder) as whole:
            repository.extract(sources.commit_of(repository, tag), Path(whole))
            (folder / "megatron").mkdir()
            # Before `training` was a package, megatron/__init__.py imported the whole loop.
            for part in Path(whole).glob("megatron/*") if Path(whole, _TRAINING).is_dir() else ():
                if part.is_dir() and not (megatron.folder / "megatron" / part.name).exists():
                    part.rename(folder / "megatron" / part.name)
        return Source(release=release)

    key = [MEGATRON.distribution, release, _TRAINING]
    return sources.optional_layer(f"megatron.training {release}", key, extract)
