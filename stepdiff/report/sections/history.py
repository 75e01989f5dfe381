"""Where the change came in: sweeps over releases, and the histories that were followed."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from itertools import accumulate, cycle, pairwise

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.case_results.sweeps import SweepPoint, sweep_arms, sweep_points
from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.metric import relative_change
from stepdiff.analyze.units import Share
from stepdiff.records.recordings.timeline import Point, Timeline
from stepdiff.records.wording import counted
from stepdiff.report.blocks import Blocks, Figure, Fold, Table
from stepdiff.report.charts.canvas import DASHES
from stepdiff.report.charts.curves import Curve, history_chart
from stepdiff.report.labels import COLOURS, where, world_words
from stepdiff.report.sections.digest import digest
from stepdiff.report.text import capitalized

NOTABLE_STEP = 0.05  # between two releases
MOST_DATES = 6  # on a chart's axis


def sweep(findings: Findings) -> Blocks:
    found = [(runs, sweep_points(runs)) for runs in findings.evidence if _is_comparable(runs)]
    found.sort(key=lambda pair: -len(pair[1]))
    names = {arm.name for arm in sweep_arms(findings.case)}
    if not (found and found[0][1] and any(found[0][0].set.of(name) for name in names)):
        return
    lead, lead_points = found[0]
    on_gpus = [(runs, points) for runs, points in found[1:] if runs.on_gpu and points]
    shown = [found[0], *on_gpus[:1]]
    releases = list(dict.fromkeys(arm.version for arm in sweep_arms(findings.case)))
    place = {release: float(at) for at, release in enumerate(releases)}
    colours = _colours(findings)
    source = " ".join(where(runs.set) for runs, _ in shown)
    lines = []
    for runs, points in shown:  # the first world's points are joined, and a GPU's set beside them
        for (name, colour), marker, dashes in zip(colours.items(), cycle("osD^"), cycle(DASHES)):
            own = [point for point in points if point.sweep == name]
            style = (
                {"ls": dashes} if runs is lead else {"ls": "", "mfc": "none", "ms": 11, "mew": 1.5}
            )
            changes = {place[point.release]: point.change for point in own}
            jumps = {place[point.release]: step for step, point in _jumps(own) if runs is lead}
            look = {"marker": marker, "color": colour, "mec": colour, **style}
            lines.append(Curve(f"{name}: {_device(runs)}", changes, look, jumps))
    failed = {point.release for point in lead_points if point.change is None}
    figure = history_chart(
        lines,
        {at: f"{name}*" if name in failed else name for at, name in enumerate(releases)},
        "Release (* a run failed, and has no point)" if failed else "Release",
        f"{lead.compare().ask(findings.case.question).quantity}\nagainst the baseline",
        f"{_title(lead_points)} ({_device(lead)})",
        source,
    )
    yield replace(figure, name="releases")
    columns = {
        f"{name}, {_device(runs)}": {p.release: p for p in points if p.sweep == name}
        for runs, points in shown
        for name in colours
    }
    rows = [[r, *(_cell(column.get(r)) for column in columns.values())] for r in releases]
    yield Fold("The figures", [Table(["Release", *columns], rows, note=source)])


def stored(findings: Findings) -> Blocks:
    for number, timeline in enumerate(findings.histories):
        yield from digest(timeline)
        yield from (replace(one, name=f"{one.name}-{number}") for one in charts(timeline).values())


def charts(timeline: Timeline) -> dict[str, Figure]:
    """Return one chart for each metric that has values, by its name."""
    points, found = timeline.points, {}
    places, ticks = _by_date(points)
    for name in dict.fromkeys(name for point in points for name in point.values):
        values = [point.values.get(name) for point in points]
        if not (first := next(filter(None, values), None)):
            continue
        changes = [None if value is None else value / first - 1 for value in values]
        at = {point.version: place for point, place in zip(points, places, strict=True)}
        jumps = {at[one.after]: one.changes[name] for one in timeline.jumps if name in one.changes}
        style = {"color": COLOURS["baseline"], "marker": ".", "drawstyle": "steps-post"}
        last = Share(next(change for change in reversed(changes) if change is not None)).signed
        how_many = counted(len(jumps), "jump") if jumps else "no jump"
        figure = history_chart(
            [Curve("measured", dict(zip(places, changes, strict=True)), style, jumps)],
            ticks,
            "Date of the commit" if points[0].version.date else "Release",
            "Against the first version",
            f"{capitalized(name)} has {how_many}, and ends at {last}",
            world_words(timeline.world, timeline.hardware.name),
        )
        found[name] = replace(figure, name=f"history-{name.replace(' ', '-').lower()}")
    return found


def _by_date(points: Sequence[Point]) -> tuple[list[float], dict[float, str]]:
    """Return each point's place on the axis, and the ticks. A day's commits share its width."""
    if not points[0].version.date:
        return [*range(len(points))], dict(enumerate(point.version.name for point in points))
    dates = list(accumulate((point.version.date for point in points), max))
    days = [date.fromisoformat(text).toordinal() for text in dates]
    places = [day + (at - days.index(day)) / days.count(day) for at, day in enumerate(days)]
    ticks = range(days[0], days[-1] + 1, (days[-1] - days[0]) // MOST_DATES + 1)
    return places, {day: date.fromordinal(day).isoformat() for day in ticks}


def _device(runs: Evidence) -> str:
    return "GPU" if runs.on_gpu else "predicted" if runs.set.world.is_dry else "CPU"


def _is_comparable(runs: Evidence) -> bool:
    """A setting that is cut down to check accuracy does not show the gap at its size."""
    return runs.set.world.peers == "fake" or runs.set.world.scale == "full"


def _colours(findings: Findings) -> dict[str, str]:
    """Return each sweep's colour. A sweep with the arguments of a side gets that side's."""
    sides = {
        arm.args: COLOURS[arm.role] for arm in (findings.case.baseline, findings.case.candidate)
    }
    spare = cycle(["#000000", "#999933", "#882255"])
    sweeps = {arm.sweep or "": arm.args for arm in sweep_arms(findings.case)}
    return {name: sides.pop(args, "") or next(spare) for name, args in sweeps.items()}


def _jumps(points: list[SweepPoint]) -> list[tuple[float, SweepPoint]]:
    """Return the notable steps of one sweep, each with the release that it leads to."""
    ran = [point for point in points if point.change is not None]
    steps = (
        (relative_change(1 + (a.change or 0), 1 + (b.change or 0)), b) for a, b in pairwise(ran)
    )
    return [(step, point) for step, point in steps if abs(step) > NOTABLE_STEP]


def _title(points: list[SweepPoint]) -> str:
    ran = [point for point in points if point.change is not None]
    worst = max(ran, key=lambda point: point.change or 0, default=None)
    if not worst or (worst.change or 0) < NOTABLE_STEP:
        return f"No release is {NOTABLE_STEP:.0%} or more above the baseline"
    own = [point for point in ran if point.sweep == worst.sweep]
    first = next(point for point in own if (point.change or 0) >= NOTABLE_STEP)
    title = f"{worst.sweep}: the gap is first seen in {first.release}"
    fall, eased = min(_jumps(own), key=lambda pair: pair[0], default=(0, first))
    if fall < 0:
        title += f", eases in {eased.release}"
    return f"{title}, and is {Share(own[-1].change or 0).signed} in {own[-1].release}"


def _cell(point: SweepPoint | None) -> str | None:
    if not point:
        return None
    return point.status if point.change is None else point.change.signed
