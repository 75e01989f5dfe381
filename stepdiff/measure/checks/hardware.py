"""Checks that the machine has the GPUs, the memory and the cores for a stage."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from stepdiff.measure.checks.problem import Problem
from stepdiff.measure.host.disturbance import cores_needed, gpu_use, lack_of_cores
from stepdiff.measure.host.machine import Machine
from stepdiff.measure.jobs import Job
from stepdiff.measure.worlds import Stage
from stepdiff.records.wording import counted

SHARED_MEMORY = Path("/dev/shm")
_GIB = 2**30


def hardware_obstacle(stage: Stage, machine: Machine) -> Problem | None:
    nodes, ranks = machine.cluster.nodes, stage.world.ranks
    if nodes > 1 and stage.world.name != "node":
        return Problem(f"only the node world spans machines, and {nodes} were given")
    if ranks % nodes:
        return Problem(f"ranks = {ranks} in case.toml cannot be shared evenly by {nodes} nodes")
    wanted, gpus = machine.used_by(stage.world).gpus, machine.hardware.gpus
    if wanted > gpus:
        return Problem(
            f"it needs {counted(wanted, 'GPU')}, and this machine shows {gpus}",
            "See `nvidia-smi` and CUDA_VISIBLE_DEVICES, or take the world `auto`.",
        )
    return None


def hardware_warnings(jobs: Sequence[Job]) -> Iterator[Problem]:
    """Yield what may slow or break the jobs of one stage, though they can start."""
    processes = jobs[0].machine.processes_of(jobs[0].world)
    if short := next(filter(lack_of_cores, jobs), None):
        yield _too_few_cores(short)
    if jobs[0].world.devices == "none":
        return
    yield from _about_gpu_memory(jobs)
    room = shutil.disk_usage(SHARED_MEMORY).total if SHARED_MEMORY.is_dir() else 0
    if processes > 1 and 0 < room < _GIB:
        yield Problem(
            f"{SHARED_MEMORY} holds {room >> 20} MiB; NCCL and data loaders fail once it is full",
            "Start the container with `--ipc host` or `--shm-size 16g`.",
        )


def _too_few_cores(job: Job) -> Problem:
    processes, cores = job.machine.processes_of(job.world), job.machine.hardware.cores
    return Problem(
        f"{counted(processes, 'rank')} will have {counted(cores, 'usable core')},"
        " so step times will give no verdict",
        f"Allow at least {cores_needed(job)}; under Slurm, give srun itself --cpus-per-task.",
    )


def _about_gpu_memory(jobs: Sequence[Job]) -> Iterator[Problem]:
    total, use = jobs[0].machine.hardware.gpu_bytes, gpu_use(jobs[0])
    used = use.held_bytes
    if use.is_busy:
        is_timed = any(job.needs_quiet for job in jobs)
        effect = ", so step times will give no verdict" if is_timed else ""
        yield Problem(
            f"other processes hold {used / _GIB:.0f} GiB of a GPU and use {use.percent}% of its"
            f" time{effect}",
            "`nvidia-smi` lists them.",
        )
    on_one = jobs[0].world.processes if jobs[0].world.devices == "shared" else 1
    needs = {job.arm.name: on_one * job.gib for job in jobs if job.gib}
    if total and (over := {arm: gib for arm, gib in needs.items() if gib * _GIB > total - used}):
        yield Problem(
            f"{', '.join(over)} may run out of memory: case.toml expects up to"
            f" {max(over.values()):g} GiB, and a GPU has {(total - used) / _GIB:.0f} GiB free",
            "Take a larger GPU, or a reduced setting with --setting.",
        )
