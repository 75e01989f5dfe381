"""Bisects the history between a case's two sides, where there is one."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from stepdiff.case import Arm
from stepdiff.case.versions import is_release
from stepdiff.measure.progress import say
from stepdiff.measure.sources.history import History, Line, Revision, release_line
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.bisection import Likeness, Version
from stepdiff.records.errors import InputError
from stepdiff.search.commits.boundary import nearer_end
from stepdiff.search.commits.walk import boundary_in
from stepdiff.search.edits.edits import A, B, Edit, edits_between
from stepdiff.search.gauges import Gauge
from stepdiff.search.trial_runner import name_at


class Step(NamedTuple):
    """Of the history, across which the gap opens."""

    commit: Version | None  # None for a release, for uncommitted edits, and for a range
    edits: list[Edit]


def step_that_opens_the_gap(gauge: Gauge, cache_folder: Path) -> Step | None:
    versions, (a, b) = gauge.versions, gauge.arms
    try:
        line, history = _line(a, b, gauge, cache_folder)
    except InputError as error:
        say(f"there is no history to bisect ({error})")
        return None
    if len(line.points) < 2 or (len(line.points) == 2 and not line.points[-1].version.commit):
        return None  # one step that is no commit says nothing new
    ends: dict[Revision, Likeness] = {line.points[0]: "good", line.points[-1]: "bad"}

    def at(arm: Arm, point: Revision) -> Arm:
        return replace(arm.with_version(point.tree, point.requested), name=name_at(arm, point))

    @cache
    def side_of(side: int, point: Revision) -> Likeness:
        try:
            versions.overlay(arm := at(gauge.arms[side], point))
        except InputError as error:
            say(str(error))
            return "skipped"
        left = gauge.trial(arm, f"at {point.version.name}")
        return "skipped" if left is None else nearer_end(left, 1)

    # With other settings or patches, the gap has to show between the versions alone.
    rest_a, rest_b = ((arm.args, arm.without, arm.env, arm.pins, arm.patches) for arm in (a, b))
    is_plain = rest_a == rest_b or (len(line.points) == 2 and a.patches == b.patches)
    far_ends = ((B, line.points[0]), (A, line.points[-1]))
    usable = (side for side, end in far_ends if is_plain or side_of(side, end) == ends[end])
    if (side := next(usable, None)) is None:
        return None
    say(f"the history between the sides has {len(line.points) - 1} step(s)")
    before, *between, after = boundary_in(line, history, lambda p: ends.get(p) or side_of(side, p))
    trees = (versions.overlay(at(gauge.arms[side], point)) for point in (before, after))
    is_one = after.version.commit and not between
    return Step(after.version if is_one else None, edits_between(*trees))


def _line(a: Arm, b: Arm, gauge: Gauge, cache_folder: Path) -> tuple[Line, History | None]:
    good, bad = (arm.versions.get(MEGATRON, "") for arm in (a, b))
    if good == bad or not (good and bad) or gauge.versions.offline:
        return Line([], 0), None
    from_tags = all(stored.run.megatron.commit for stored in gauge.ends)
    if is_release(good) and is_release(bad) and not from_tags:
        return release_line(MEGATRON, good, bad), None
    history = History(MEGATRON, good, bad, cache_folder)
    return history.line(), history
