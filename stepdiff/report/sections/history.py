"""Where the change came in: sweeps over releases, and bisections."""

from itertools import cycle, pairwise

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.findings import Findings
from stepdiff.analyze.sweeps import SweepPoint, sweep_arms, sweep_points
from stepdiff.analyze.units import Share
from stepdiff.records.bisection import Bisection, Trial
from stepdiff.report.charts.curves import sweep_chart
from stepdiff.report.labels import COLOURS, where, world_words
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import (
    code,
    count,
    details,
    link,
    md,
    paragraphs,
    render,
    site,
    small,
    table,
)

NOTABLE_STEP = 0.05  # between two releases
LEDGER_ROWS = 5


def sweep(findings: Findings, sheet: Sheet) -> Markup:
    found = [(runs, sweep_points(runs)) for runs in findings.evidence if _is_comparable(runs)]
    found.sort(key=lambda pair: -len(pair[1]))
    names = {arm.name for arm in sweep_arms(findings.case)}
    if not (found and any(found[0][0].set.of(name) for name in names)):
        return Markup()
    lead, lead_points = found[0]
    on_gpus = [(runs, points) for runs, points in found[1:] if runs.on_gpu and points]
    shown = [found[0], *on_gpus[:1]]
    releases = list(dict.fromkeys(arm.version for arm in sweep_arms(findings.case)))
    colours = _colours(findings)
    source = " ".join(where(runs.set) for runs, _ in shown)
    chart = sweep_chart(
        releases,
        [(f"world {runs.set.world.name}", points) for runs, points in shown],
        colours,
        "Step time" if findings.case.question == "time" else "Peak memory",
        f"{_title(lead_points)} (world {lead.set.world.name})",
        source,
    )
    columns = {
        f"{name}, world {runs.set.world.name}": {p.release: p for p in points if p.sweep == name}
        for runs, points in shown
        for name in colours
    }
    rows = ([r, *(_cell(column.get(r)) for column in columns.values())] for r in releases)
    return paragraphs(
        sheet.figure("releases", chart),
        details("The figures", table(["Release", *columns], rows), small(source)),
    )


def _is_comparable(runs: Evidence) -> bool:
    """A setting that is cut down to check accuracy does not show the gap at its size."""
    return runs.set.world.peers == "fake" or runs.set.world.scale == "full"


def _colours(findings: Findings) -> dict[str, str]:
    """A sweep that has a side's arguments has its colour."""
    sides = {
        arm.args: COLOURS[arm.role] for arm in (findings.case.baseline, findings.case.candidate)
    }
    spare = cycle(["#CC79A7", "#E69F00", "#000000"])
    sweeps = {arm.sweep or "": arm.args for arm in sweep_arms(findings.case)}
    return {name: sides.pop(args, "") or next(spare) for name, args in sweeps.items()}


def _title(points: list[SweepPoint]) -> str:
    ran = [point for point in points if point.change is not None]
    steps = [
        (Share((1 + (b.change or 0)) / (1 + (a.change or 0)) - 1), b)
        for a, b in pairwise(ran)
        if a.sweep == b.sweep
    ]
    worst = max(ran, key=lambda point: point.change or 0, default=None)
    if not worst or (worst.change or 0) < NOTABLE_STEP:
        return f"No release is {NOTABLE_STEP:.0%} or more above the baseline"
    own = [point for point in ran if point.sweep == worst.sweep]
    first = next(point for point in own if (point.change or 0) >= NOTABLE_STEP)
    title = f"{worst.sweep}: the gap is first seen in {first.release}"
    fall, eased = min(
        ((step, point) for step, point in steps if point.sweep == worst.sweep),
        key=lambda pair: pair[0],
        default=(Share(), first),
    )
    title += f", eases in {eased.release}" * (fall < -NOTABLE_STEP)
    return f"{title}, and is {Share(own[-1].change or 0).signed} in {own[-1].release}"


def _cell(point: SweepPoint | None) -> str | None:
    if not point:
        return None
    return point.status if point.change is None else point.change.signed


def bisections(findings: Findings, sheet: Sheet) -> Markup:
    return paragraphs(*map(_bisection, findings.bisections))


def _bisection(found: Bisection) -> Markup:
    rows = sorted(found.ledger, key=lambda row: -abs(row.share))[:LEDGER_ROWS]
    version = found.after.version
    return render(
        "bisection",
        found=found,
        version=link(version.subject or version.name, version.url),
        trials=table(
            ["Version", "Date", "Behaves like", "Change", "Status"],
            [_trial(trial, found) for trial in found.trials],
        ),
        ledger=table(
            ["Site", "Change, as a share of the whole before"],
            ([site(row.site), Share(row.share).signed] for row in rows),
        ),
        tried=count(len(found.trials), "version"),
        where=f"World {found.world.name}: {world_words(found.world, found.hardware.name)}."
        f" {found.date[:10]}.",
    )


def _trial(trial: Trial, found: Bisection) -> list[object]:
    like = {"good": found.good, "bad": found.bad}.get(trial.side, trial.side)
    return [
        code(trial.version.name),
        trial.version.date[:10],
        like + " (unsure)" * trial.unsure,
        None if trial.change is None else Share(trial.change).signed,
        md("{} {}", trial.status, code(trial.error)),
    ]
