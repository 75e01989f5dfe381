"""Words a history: every jump, and how closely the versions between them were looked at."""

from stepdiff.analyze.units import Share
from stepdiff.records.recordings.timeline import Jump, Timeline
from stepdiff.records.run import Status
from stepdiff.records.wording import counted
from stepdiff.report.blocks import Blocks, Bullets, Code, Paragraph, small
from stepdiff.report.labels import world_words
from stepdiff.report.text import (
    Text,
    capitalized,
    code,
    joined,
    link,
    shorten,
    strong,
    words,
)

MOST_ERROR_CHARS = 200


def digest(timeline: Timeline) -> Blocks:
    first, last = timeline.points[0].version, timeline.points[-1].version
    yield Paragraph(strong(f"{_count(timeline.jumps)} from {first.name} to {last.name}."))
    for jump in timeline.jumps:
        yield Paragraph(_headline(jump))
        yield Bullets(_details(timeline, jump))
        if not jump.is_accepted:
            yield Code(jump.command, "sh")
    if failing := timeline.fails_from:
        point = next(point for point in timeline.points if point.version == failing)
        error = code(shorten(point.error or point.status, MOST_ERROR_CHARS))
        name = joined([code(failing.name), link(failing.subject, failing.url)], " ")
        yield Paragraph(words("{} {}: {}", strong("It no longer runs, from"), name, error))
    yield Bullets(_from_end_to_end(timeline), "From the first version that runs to the last")
    yield Bullets([*_coverage(timeline), *timeline.notes], "What was and was not measured")
    where = world_words(timeline.world, timeline.hardware.name)
    yield small(f"Measured up to {timeline.date[:10]} with {where} (setting {timeline.setting}).")


def _count(jumps: list[Jump]) -> str:
    if not jumps:
        return "No jump"
    rises = sum(next(iter(jump.changes.values())) > 0 for jump in jumps)
    return f"{counted(rises, 'rise')} and {counted(len(jumps) - rises, 'fall')}"


def _headline(jump: Jump) -> Text:
    after, (name, change) = jump.after, next(iter(jump.changes.items()))
    if jump.on == "status":
        what = "The run ceases to work" if change > 0 else "The run begins to work"
    elif jump.on == "accuracy":
        what = "The numbers change"
    else:
        what = f"{capitalized(name)} {Share(change).signed}"
    place = words("between {} and", code(jump.before.name)) if jump.between else "at"
    subject = link(after.subject, jump.url)
    accepted = "(accepted)" if jump.is_accepted else ""
    return joined([strong(what), place, code(after.name), after.date, subject, accepted], " ")


def _details(timeline: Timeline, jump: Jump) -> list[object]:
    found: list[object] = [words("First row of the ledger: {}", code(s)) for s in jump.sites[:1]]
    if others := [f"{name} {Share(change).signed}" for name, change in jump.changes.items()][1:]:
        found.append(f"Also {', '.join(others)}.")
    if jump.undone:
        found.append(f"By the last version, it is back down in {', '.join(jump.undone)}.")
    if jump.between:
        found.append(
            f"It may lie in any of {counted(len(jump.between), 'version')} that did not run."
        )
    old, new = (
        {change for point in timeline.points if point.version == side for change in point.adapted}
        for side in (jump.before, jump.after)
    )
    if old != new:
        found.append(
            f"Only one side ran with {', '.join(sorted(old ^ new))}, which may be the cause."
        )
    if old & new:
        found.append(f"The command below needs the script with {', '.join(sorted(old & new))}.")
    return found


def _from_end_to_end(timeline: Timeline) -> list[str]:
    """Steps that are each too small to be a jump show only here."""
    found = []
    for name in timeline.least_effects:
        values = [point.values[name] for point in timeline.points if name in point.values]
        if values and values[0]:
            found.append(f"{capitalized(name)}: {Share(values[-1] / values[0] - 1).signed}")
    return found


def _coverage(timeline: Timeline) -> list[str]:
    points, noun = timeline.points, "commit" if timeline.points[0].version.commit else "release"
    found = [f"Measured {len(points)} of {counted(timeline.versions, noun)}."]
    if skipped := timeline.versions - 1 - timeline.relevant:
        found[0] += f" No file that ran is changed by {counted(skipped, noun)}."
    if timeline.spacing > 1:
        found.append(
            f"The widest gap holds {counted(timeline.spacing, noun)} that change what ran,"
            " so a jump that is undone within fewer may be missed."
        )
    if least := sorted({f"{one:.0%}" for one in timeline.least_effects.values() if one >= 0.01}):
        found.append(f"A change of up to {' or '.join(least)}, by the metric, is no jump.")
    if failed := [point for point in points if point.status != Status.OK]:
        example = shorten(failed[-1].error or failed[-1].status, MOST_ERROR_CHARS)
        such_as = f"such as {failed[-1].version.name}: {example}"
        found.append(f"{counted(len(failed), noun)} did not run, {such_as}")
    for change in dict.fromkeys(change for point in points for change in point.adapted):
        own = [point.version.name for point in points if change in point.adapted]
        found.append(f"Those from {own[0]} to {own[-1]} ran with {change}.")
    return found
