"""Real launches that take a turn for each step."""

import json
import os

from toy import make_project

from stepdiff.cli import main
from stepdiff.records.run import load_runs

STEP_S = 0.2
TRAIN = f"""\
import json, os, sys, time
import torch, quick_sgd

optimizer = quick_sgd.SGD([torch.nn.Parameter(torch.ones(1))], lr=0.1)
for step in range(1, 6):
    event = dict(
        step=step, pid=os.getpid(), cores=sorted(os.sched_getaffinity(0)),
        real=time.monotonic(), wall=time.time(), counter=time.perf_counter(),
    )
    with open("events", "a") as file:
        print(json.dumps(event), file=file)
    if step == 3 and "--crash" in sys.argv:
        raise RuntimeError("planted failure")
    time.sleep({STEP_S})
    optimizer.step()
"""
CASE = """
script = "train.py"
steps = 5
rounds = 1
gib = 0.5
interleave = true
[arms.baseline]
[arms.candidate]
args = "--crash"
"""


def test_arms_alternate_on_the_same_cores_and_their_clocks_leave_the_waits_out(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    project = make_project(tmp_path, CASE, TRAIN)

    assert main(["run", "--world", "cpu", "--purpose", "timing"]) == 0

    lines = (project.cases / "toy/events").read_text().splitlines()
    events = [event for event in map(json.loads, lines) if event["step"] > 1]
    assert [event["step"] for event in events] == [2, 2, 2, 3, 3, 3, 4, 4, 5, 5]
    assert all(event["cores"] == sorted(os.sched_getaffinity(0))[-2:] for event in events)

    first, *_, last = (event for event in events if event["pid"] == events[0]["pid"])
    real, wall, counter = (last[clock] - first[clock] for clock in ("real", "wall", "counter"))
    others_s = 4 * STEP_S  # three steps of the control, and one of the candidate
    assert all(3 * STEP_S <= own <= real - others_s for own in (wall, counter))

    runs = {stored.run.arm: stored.run for stored in load_runs(project.local / "toy")}
    statuses = {arm: run.status for arm, run in runs.items()}
    assert statuses == {"baseline": "ok", "candidate": "crashed", "control": "ok"}
    assert sum(runs["baseline"].per_rank[0].step_ms[:3]) / 1000 <= real - others_s
    assert any("clock that stops" in note for note in runs["baseline"].stand_ins)
