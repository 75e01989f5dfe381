"""Predicts the rises that hunt.py found, at their commits and in 0.21.0, and measures them.

It has two halves, which run apart and add to one file. Each prints the table so far.

    python benchmarks/hunt_rises.py predicted --record benchmarks/hunt_rises.json   # no GPU

    (cd benchmarks/hunt_project && stepdiff prepare --world solo --depth full)      # take .cache/
    python benchmarks/hunt_rises.py measured --record benchmarks/hunt_rises.json    # one H100

The second needs Transformer Engine, and uses only the cache. Both play rank 0 among fake peers.
The predictions were committed before the GPU ran. The target is each figure within 3%.
"""

from pathlib import Path

from hunt import CASE, PROJECT
from results import Score, scores_of

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.sides.side import side_of_runs
from stepdiff.case import Request, Selection
from stepdiff.records.run import StoredRun
from stepdiff.records.world import WorldName
from stepdiff.workflows.measure import checked_plan, measure_plan

WORKLOAD = "llama3-8b-fsdp"
ARMS = tuple(arm.name for arm in CASE.arms.values() if arm.role == "intervention")
WORLDS: dict[str, WorldName] = {"predicted": "dry", "measured": "solo"}


def main() -> None:
    scores = scores_of(__doc__, list(WORLDS), lambda half, work: made_in(WORLDS[half], work))
    print("| Arm | Half | Peak, GiB | Between steps, GiB |\n|---|---|--:|--:|")
    for arm in ARMS:
        for half, score in scores.items():
            sizes = (f"{size / 2**30:.3f}" for size in score["bytes"][arm].values())
            print("|", " | ".join([arm, half, *sizes]), "|")


def made_in(world: WorldName, work: Path) -> Score:
    selection = Selection((WORKLOAD,), ARMS, ("snapshot",), offline=world == "solo")
    plan = checked_plan(PROJECT, CASE, Request(world=world), selection)
    runs = measure_plan(plan, CASE, work, remeasure=False).runs
    return {
        "bytes": {stored.run.arm: amounts(stored) for stored in runs},
        "errors": {stored.run.arm: stored.run.error for stored in runs if not stored.run.ok},
        "hardware": runs[0].run.hardware.name,
    }


def amounts(stored: StoredRun) -> dict[str, float]:
    """The figures that a history follows."""
    side = side_of_runs(stored.run.arm, [stored])
    return {metric.key: metric.a for metric in Comparison(side, side).memory.followed}


if __name__ == "__main__":
    main()
