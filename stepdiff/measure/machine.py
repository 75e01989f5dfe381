"""What this machine has, found without importing torch."""

import contextlib
import importlib.util
import os
import platform
import re
import subprocess
from collections.abc import Iterable
from importlib import metadata
from itertools import takewhile
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from stepdiff.measure.cluster.membership import Cluster, cluster_from
from stepdiff.records.run import Hardware
from stepdiff.records.world import World

_BASE_PACKAGES = ("torch", "transformer-engine", "megatron-core", "megatron-bridge")


class Machine(Struct, frozen=True):
    hardware: Hardware
    software: dict[str, str]
    host_bytes: int
    cluster: Cluster = Cluster()

    def processes_of(self, world: World) -> int:
        """Those that run on this machine."""
        return world.processes // self.cluster.nodes

    def used_by(self, world: World) -> Hardware:
        """The part of the hardware that a run in this world touches."""
        if world.devices == "none":
            return Hardware(cpu=self.hardware.cpu, cores=self.hardware.cores)
        gpus = self.processes_of(world) if world.devices == "each" else 1
        return replace(self.hardware, gpus=gpus)


def this_machine() -> Machine:
    software = {"python": platform.python_version()}
    for name in _BASE_PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            software[name] = metadata.version(name)
    if (cluster := cluster_from(os.environ)).nodes > 1:
        software["nodes"] = str(cluster.nodes)  # so that a run on fewer nodes is never reused
    hardware = replace(_visible_gpus(), cpu=_cpu_name(), cores=psutil.cpu_count() or 1)
    return Machine(hardware, software, psutil.virtual_memory().total, cluster)


def usable_cores() -> int:
    """Slurm or taskset may allow fewer than the machine has."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else psutil.cpu_count() or 1


def missing_modules(names: Iterable[str]) -> list[str]:
    return [name for name in names if not _is_importable(name)]


def _is_importable(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except ImportError:
        return False


def _visible_gpus() -> Hardware:
    query = ["--query-gpu=name,memory.total,driver_version", "--format=csv,noheader,nounits"]
    try:
        listing = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, text=True, check=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return Hardware()
    gpus = [line.rsplit(", ", 2) for line in listing.stdout.splitlines() if line.count(", ") >= 2]
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        # CUDA reads the list up to its first invalid entry. Others name a device by its UUID.
        entries = takewhile(
            lambda entry: (
                entry.startswith(("GPU-", "MIG-")) or (entry.isdigit() and int(entry) < len(gpus))
            ),
            visible.replace(" ", "").split(","),
        )
        gpus = [gpus[int(entry) if entry.isdigit() else 0] for entry in entries] if gpus else []
    if not gpus:
        return Hardware()
    name, mebibytes, driver = gpus[0]
    size = int(mebibytes) * 2**20 if mebibytes.isdigit() else 0
    return Hardware(gpu=name, gpus=len(gpus), gpu_bytes=size, driver=driver)


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return found[1].strip() if found else platform.machine()
