"""The case's question across releases, as ratios to the baseline."""

from msgspec import Struct

from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.units import Share
from stepdiff.case import Arm, Case
from stepdiff.records.launch import parse_flags
from stepdiff.records.run import Status


class SweepPoint(Struct, frozen=True):
    sweep: str
    release: str
    change: Share | None  # None if the run failed
    status: str


def sweep_arms(case: Case) -> list[Arm]:
    return [arm for arm in case.arms.values() if arm.sweep]


def sweep_points(runs: Evidence) -> list[SweepPoint]:
    """An ordinary arm counts for a point if it is that release with that sweep's arguments."""
    points = []
    for point in sweep_arms(runs.case):
        twins = [arm.name for arm in runs.case.arms.values() if _is_twin(runs, arm, point)]
        for name in (point.name, *twins):
            status = attempt(runs.status, name)
            asked = attempt(runs.ask, name, runs.baseline)
            change = asked.change if asked else None
            if change is not None or status not in (None, Status.OK):
                points.append(SweepPoint(point.sweep or "", point.version, change, status or ""))
                break
    return points


def _is_twin(runs: Evidence, arm: Arm, point: Arm) -> bool:
    return (
        not (arm.patches or arm.pins or arm.env or arm.role == "control")
        and runs.version(arm.name) == point.version
        and parse_flags(runs.args(arm.name)) == parse_flags(runs.args(point.name))
    )
