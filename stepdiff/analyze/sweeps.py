"""The case's question across releases, as ratios to the baseline."""

from msgspec import Struct

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.interventions import share_from_baseline
from stepdiff.analyze.readings import attempt
from stepdiff.analyze.units import Share
from stepdiff.case import Arm, Case
from stepdiff.case.recipe import drop_flags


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
            change = attempt(share_from_baseline, runs, name)
            if change is not None or status not in (None, "ok"):
                points.append(SweepPoint(point.sweep or "", point.version, change, status or ""))
                break
    return points


def _is_twin(runs: Evidence, arm: Arm, point: Arm) -> bool:
    return (
        not (arm.patches or arm.pins or arm.env or arm.role == "control")
        and runs.version(arm.name) == point.version
        and _has_arguments_of(runs, arm, point)
    )


def _has_arguments_of(runs: Evidence, arm: Arm, point: Arm) -> bool:
    """A release may need a further flag here, which the sweep's own setting gives to all."""
    own, wanted = runs.args(arm.name), runs.args(point.name)
    further = drop_flags(own, {word for word in wanted if word.startswith("--")})
    settings = [runs.case.settings[name] for name in point.settings or ()]
    is_given = any(f" {' '.join(further)} " in f" {' '.join(s.args)} " for s in settings)
    return own == wanted or (is_given and drop_flags(own, further) == wanted)
