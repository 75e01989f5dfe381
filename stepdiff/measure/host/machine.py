"""Finds this machine's hardware and software, without importing torch."""

import contextlib
import math
import os
import platform
import re
import subprocess
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

import psutil
from msgspec import Struct
from msgspec.structs import replace

from stepdiff.measure.cluster.membership import Cluster, cluster_from
from stepdiff.measure.host.installed import installed_version
from stepdiff.records.run import Hardware
from stepdiff.records.world import World

_BASE_PACKAGES = (
    *("torch", "triton", "transformer-engine", "megatron-core", "megatron-bridge", "flash-attn"),
    *("apex", "deep-ep", "nvidia-cublas", "nvidia-cudnn-cu13", "nvidia-nccl-cu13"),
)
CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


class Machine(Struct, frozen=True):
    hardware: Hardware
    software: dict[str, str]
    host_bytes: int
    cluster: Cluster = Cluster()

    def processes_of(self, world: World) -> int:
        """Return how many of the world's processes run on this machine."""
        return world.processes // self.cluster.nodes

    def used_by(self, world: World) -> Hardware:
        """Return the part of the hardware that a run in this world touches."""
        if world.devices == "none":
            return Hardware(cpu=self.hardware.cpu, cores=self.hardware.cores)
        gpus = self.processes_of(world) if world.devices == "each" else 1
        return replace(self.hardware, gpus=gpus)


def this_machine(launcher: Mapping[str, str] = os.environ) -> Machine:
    """Describe this machine. The variables in `launcher` say which node of how many it is."""
    software = {"python": platform.python_version()}
    software |= {name: version for name in _BASE_PACKAGES if (version := installed_version(name))}
    if (cluster := cluster_from(launcher)).nodes > 1:
        software["nodes"] = str(cluster.nodes)  # so that a run on fewer nodes is never reused
    hardware = replace(_visible_gpus(), cpu=_cpu_name(), cores=usable_cores())
    return Machine(hardware, software, psutil.virtual_memory().total, cluster)


def usable_cores() -> int:
    """Count the cores that Slurm, taskset or a container's quota allow this process."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else psutil.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # no such file, or a quota of "max"
        quota, period = map(int, CPU_QUOTA.read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def _visible_gpus() -> Hardware:
    if not (gpus := _visible_among(ask_nvidia_smi(["name", "memory.total", "driver_version"]))):
        return Hardware()
    name, mebibytes, driver = gpus[0]
    size = int(mebibytes) * 2**20 if mebibytes.isdigit() else 0
    return Hardware(gpu=name, gpus=len(gpus), gpu_bytes=size, driver=driver)


def ask_nvidia_smi(columns: list[str], *options: str) -> list[list[str]]:
    """Return a row of these columns for each GPU, or no rows if nvidia-smi is missing or fails."""
    query = [f"--query-gpu={','.join(columns)}", "--format=csv,noheader,nounits", *options]
    try:
        listing = subprocess.run(
            ["nvidia-smi", *query], capture_output=True, text=True, check=True, timeout=60
        )
    except (OSError, subprocess.SubprocessError):
        return []
    rows = (line.rsplit(", ", len(columns) - 1) for line in listing.stdout.splitlines())
    return [row for row in rows if len(row) == len(columns)]


def _visible_among(gpus: list[list[str]]) -> list[list[str]]:
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None or not gpus:
        return gpus
    # CUDA reads the list up to its first invalid entry. Others name a device by its UUID.
    entries = takewhile(
        lambda entry: (
            entry.startswith(("GPU-", "MIG-")) or (entry.isdigit() and int(entry) < len(gpus))
        ),
        visible.replace(" ", "").split(","),
    )
    return [gpus[int(entry) if entry.isdigit() else 0] for entry in dict.fromkeys(entries)]


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    found = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return found[1].strip() if found else platform.machine()
