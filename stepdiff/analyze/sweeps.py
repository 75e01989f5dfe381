"""The case's question across releases, as ratios to the baseline."""

from msgspec import Struct

from stepdiff.analyze.amounts import Change, Share
from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.interventions import change_from_baseline
from stepdiff.analyze.readings import attempt
from stepdiff.case import Arm, Case


class Point(Struct, frozen=True):
    sweep: str
    release: str
    change: Share | None  # None if the run failed
    status: str


def sweep_arms(case: Case) -> list[Arm]:
    return [arm for arm in case.arms.values() if arm.sweep]


def sweep_points(runs: Evidence) -> list[Point]:
    """An ordinary arm counts for a point if it is that release with that sweep's arguments."""
    points = []
    for point in sweep_arms(runs.case):
        twins = [arm.name for arm in runs.case.arms.values() if _is_twin(runs, arm, point)]
        for name in (point.name, *twins):
            status = attempt(runs.status, name)
            change = attempt(change_from_baseline, runs, name)
            if change is not None or status not in (None, "ok"):
                value = change.value if isinstance(change, Change) else change
                points.append(Point(point.sweep or "", point.version, value, status or ""))
                break
    return points


def _is_twin(runs: Evidence, arm: Arm, point: Arm) -> bool:
    return (
        not (arm.patches or arm.pins or arm.env or arm.role == "control")
        and runs.version(arm.name) == point.version
        and runs.args(arm.name) == runs.args(point.name)
    )
