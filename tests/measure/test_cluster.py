"""How a node finds its place, and what it then plans. Nothing is launched."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from toy import make_project, show_gpus

from stepdiff.case import parse_request, requested_cases
from stepdiff.measure.cluster import meeting
from stepdiff.measure.cluster.membership import Cluster, cluster_from
from stepdiff.measure.launching.launch import torchrun_command
from stepdiff.records.errors import InputError
from stepdiff.workflows.measure import plan_case

SRUN = {
    "SLURM_JOB_ID": "4711",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_NODES": "4",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NODELIST": "gpu[07-09,12]",
    "SLURM_NODEID": "3",
}
BY_HAND = {"STEPDIFF_NODES": "2", "STEPDIFF_NODE": "1", "STEPDIFF_ENDPOINT": "127.0.0.1:29400"}
CASE = 'script = "train.py"\nranks = 8\n[arms.baseline]\n[arms.candidate]\nargs = "-x"\n'


@pytest.mark.parametrize(
    ("nodelist", "first"),
    [
        ("gpu[07-09,12]", "gpu07"),
        ("big,gpu[1-3]", "big"),
        ("r[2,4]-n[010-011],x", "r2-n010"),
        ("a.example,b.example", "a.example"),
    ],
)
def test_srun_says_where_node_0_is(nodelist, first):
    cluster = cluster_from(SRUN | {"SLURM_STEP_NODELIST": nodelist})
    assert (cluster.nodes, cluster.node, cluster.host) == (4, 3, first)


def test_jobs_and_steps_that_share_a_node_meet_at_different_ports():
    changes = [{}, {"SLURM_JOB_ID": "4712"}, {"SLURM_STEP_ID": "1"}]
    assert len({cluster_from(SRUN | change).port for change in changes}) == 3


def test_own_variables_come_before_slurms():
    assert cluster_from(SRUN | BY_HAND) == Cluster(2, 1, "127.0.0.1", 29400)
    assert cluster_from(SRUN | {"STEPDIFF_ENDPOINT": "[::1]:5"}).endpoint(6) == "[::1]:6"
    assert cluster_from(SRUN | {"STEPDIFF_NODES": "1"}) == Cluster()


def test_a_batch_script_without_srun_is_one_machine():
    assert cluster_from({"SLURM_JOB_NUM_NODES": "4", "SLURM_NODEID": "0"}) == Cluster()


@pytest.mark.parametrize(
    ("variables", "why"),
    [
        (SRUN | {"SLURM_STEP_NUM_TASKS": "32"}, "--ntasks-per-node=1"),
        (BY_HAND | {"STEPDIFF_NODE": "2"}, "STEPDIFF_NODE is '2'; allowed: 0 to 1"),
        (BY_HAND | {"STEPDIFF_NODES": ""}, "STEPDIFF_NODES is ''"),
        (BY_HAND | {"STEPDIFF_ENDPOINT": "head"}, "allowed: HOST:PORT"),
        (BY_HAND | {"STEPDIFF_ENDPOINT": "head:70000"}, "allowed: HOST:PORT"),
        ({"STEPDIFF_NODE_DEVICES": "cpu"}, "allowed: each, none"),
    ],
)
def test_a_wrong_variable_is_named(variables, why):
    with pytest.raises(InputError, match=why):
        cluster_from(variables)


@pytest.fixture
def first_job(tmp_path, monkeypatch):
    project = make_project(tmp_path / "project", CASE)
    monkeypatch.setattr(meeting, "SILENCE_S", 0)  # no other node is there to be told of a refusal
    monkeypatch.setenv("STEPDIFF_NODE", "1")
    monkeypatch.setenv("STEPDIFF_ENDPOINT", "127.0.0.1:29400")

    def plan(nodes, gpus, world="auto", devices="each"):
        show_gpus(monkeypatch, tmp_path / "bin", gpus)
        monkeypatch.setenv("STEPDIFF_NODES", str(nodes))
        monkeypatch.setenv("STEPDIFF_NODE_DEVICES", devices)
        request = parse_request(world=world)
        return plan_case(project, *requested_cases(project, request), request)[0][0]

    return plan


def test_the_nodes_share_the_ranks(first_job):
    job = first_job(nodes=2, gpus=4)
    assert (job.world.name, job.world.devices, job.world.ranks) == ("node", "each", 8)
    assert job.machine.used_by(job.world).gpus == 4
    wanted = {"--nproc_per_node=4", "--nnodes=2", "--node-rank=1", "--rdzv-endpoint=127.0.0.1:5"}
    assert wanted <= set(torchrun_command(job, port=5))


def test_runs_on_another_number_of_nodes_are_not_reused(first_job):
    assert len({first_job(nodes, 0, "node", "none").digest for nodes in (1, 2, 4)}) == 3


@pytest.mark.parametrize(
    ("nodes", "gpus", "world", "why"),
    [
        (2, 0, "auto", "needs 4 GPUs, and this machine shows 0"),
        (1, 0, "node", "needs 8 GPUs, and this machine shows 0"),
        (3, 8, "node", "cannot be shared evenly by 3 nodes"),
        (2, 8, "solo", "only the node world spans machines"),
    ],
)
def test_what_the_nodes_cannot_run_is_refused(first_job, nodes, gpus, world, why):
    with pytest.raises(InputError, match=why):
        first_job(nodes, gpus, world)


def test_nodes_without_a_shared_folder_are_told_so(tmp_path):
    first, second = (Cluster(2, node, "127.0.0.1", 1) for node in (0, 1))
    advice = "did not appear in .* a file system that they all share"
    with (
        pytest.raises(InputError, match=f"node 1 {advice}"),
        meeting.meeting_in(tmp_path / "a", first, 0) as alone,
    ):
        with pytest.raises(InputError, match=f"node 0 {advice}"):
            meeting.Meeting(second, tmp_path / "b", 0.1)
        alone.wait_for_all()


def test_a_node_joins_neither_a_dead_job_nor_another_one(tmp_path, monkeypatch):
    monkeypatch.setattr(meeting, "_BEAT_S", 0.05)
    monkeypatch.setattr(meeting, "SILENCE_S", 0)
    ours, theirs = (Cluster(2, 0, "127.0.0.1", port) for port in (1, 2))
    with meeting.meeting_in(tmp_path / "nodes", ours, 60) as killed:
        shutil.copytree(killed.folder, tmp_path / "nodes/left-behind")
    for file in (tmp_path / "nodes/left-behind").iterdir():
        os.utime(file, (2**32, 2**32))  # by a clock that is ahead
    with meeting.meeting_in(tmp_path / "nodes", theirs, 60):
        with pytest.raises(InputError, match="node 0 did not appear"):
            meeting.Meeting(replace(ours, node=1), tmp_path / "nodes", 0.5)
        with (
            meeting.meeting_in(tmp_path / "nodes", ours, 60) as first,
            meeting.meeting_in(tmp_path / "nodes", replace(ours, node=1), 60) as second,
        ):
            assert second.folder == first.folder


def test_three_nodes_meet_anew_for_each_case(tmp_path, monkeypatch):
    monkeypatch.setattr(meeting, "_BEAT_S", 0.05)
    monkeypatch.setattr(meeting, "POLL_S", 0.01)

    def cases_heard_by(node):
        heard = []
        for case in "abc":
            with meeting.meeting_in(tmp_path / "nodes", Cluster(3, node, "host", 1), 60) as nodes:
                nodes.wait_for_all()
                if node == 0:
                    nodes.post("case", case)
                heard.append(nodes.read("case", str))
        return "".join(heard)

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(cases_heard_by, range(3))) == ["abc"] * 3
    assert not list(tmp_path.glob("nodes/*"))
