"""Reads from the environment which machines share the ranks, and which one this is."""

import os
import re
from collections.abc import Mapping

from msgspec import Struct

from stepdiff.records.errors import InputError

NODES, NODE, ENDPOINT = "STEPDIFF_NODES", "STEPDIFF_NODE", "STEPDIFF_ENDPOINT"
DEVICES = "STEPDIFF_NODE_DEVICES"
MAX_NODES = 4096
_SLURM_PORTS = range(20000, 30000)  # below those that the system hands out
_ENDPOINT = re.compile(r"(?:\[([\da-fA-F:]+)\]|([\w.-]+)):([0-9]{1,5})")


class Cluster(Struct, frozen=True):
    nodes: int = 1
    node: int = 0  # node 0 decides what runs, and stores the runs
    host: str = ""  # node 0, as the others reach it
    port: int = 0  # tells apart jobs that have the same node 0
    has_gpus: bool = True  # if not, the `node` world rehearses on gloo

    def endpoint(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


def cluster_from(variables: Mapping[str, str]) -> Cluster:
    """Return the cluster that stepdiff's own variables describe, or else Slurm's.

    Slurm's step counts, and not its allocation: only `srun` has started stepdiff on every node.
    """
    given = {name: value.strip() for name, value in variables.items() if value.strip()}
    if (devices := given.get(DEVICES, "each")) not in ("each", "none"):
        raise InputError(f"{DEVICES} is {devices!r}; allowed: each, none")
    has_gpus = devices == "each"
    by_slurm = NODES not in given and "SLURM_STEP_NUM_NODES" in given
    if NODES not in given:
        _refuse_several_copies(given)
    if not (by_slurm or given.keys() & {NODES, NODE}):
        return Cluster(has_gpus=has_gpus)
    nodes = _number(given, "SLURM_STEP_NUM_NODES" if by_slurm else NODES, range(1, MAX_NODES + 1))
    if nodes == 1:
        return Cluster(has_gpus=has_gpus)
    node = _number(given, "SLURM_NODEID" if by_slurm else NODE, range(nodes))
    host, port = _slurm_endpoint(given) if by_slurm and ENDPOINT not in given else _endpoint(given)
    return Cluster(nodes, node, host, port, has_gpus)


def refuse_several_nodes(command: str) -> None:
    if cluster_from(os.environ).nodes > 1:
        raise InputError(f"{command} runs on one machine; start it on one node, with --world solo")


def _refuse_several_copies(given: Mapping[str, str]) -> None:
    """Refuse several stepdiffs on one node, as each would start all the node's ranks."""
    nodes = given.get("SLURM_STEP_NUM_NODES")
    has_one_shell = nodes == "1" and "SLURM_PTY_PORT" in given  # srun --pty gives only task 0 one
    if nodes and given.get("SLURM_STEP_NUM_TASKS", nodes) != nodes and not has_one_shell:
        remedy = "give srun --ntasks-per-node=1"
    elif given.get("OMPI_COMM_WORLD_LOCAL_SIZE", "1") != "1":
        remedy = "start it without mpirun"
    elif "TORCHELASTIC_RUN_ID" in given and given.get("LOCAL_WORLD_SIZE", "1") != "1":
        remedy = "start it without torchrun"
    else:
        return
    raise InputError(
        f"several tasks run on this node, but stepdiff starts a node's ranks itself: {remedy}."
        f" If only one of the tasks runs stepdiff, set {NODES}."
    )


def _number(given: Mapping[str, str], name: str, allowed: range) -> int:
    value = given.get(name, "")
    if not re.fullmatch("[0-9]{1,10}", value) or int(value) not in allowed:
        raise InputError(f"{name} is {value!r}; allowed: {allowed[0]} to {allowed[-1]}")
    return int(value)


def _endpoint(given: Mapping[str, str]) -> tuple[str, int]:
    value = given.get(ENDPOINT, "")
    if not (found := _ENDPOINT.fullmatch(value)) or not 0 < int(found[3]) < 2**16:
        raise InputError(f"{ENDPOINT} is {value!r}; allowed: HOST:PORT of node 0")
    return found[1] or found[2], int(found[3])


def _slurm_endpoint(given: Mapping[str, str]) -> tuple[str, int]:
    # The first of "gpu[07-09,12],big1" is gpu07. A container seldom has scontrol to ask.
    hosts = re.sub(r"\[(\d+)[^\]]*\]", r"\1", given.get("SLURM_STEP_NODELIST", ""))
    if not hosts:
        raise InputError(f"SLURM_STEP_NODELIST is not set; set {ENDPOINT} to HOST:PORT of node 0")
    job, step = (_number(given, f"SLURM_{name}_ID", range(2**32)) for name in ("JOB", "STEP"))
    return hosts.partition(",")[0], _SLURM_PORTS[(job * 17 + step) % len(_SLURM_PORTS)]
