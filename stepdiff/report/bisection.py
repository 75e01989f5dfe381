"""A bisection, for a terminal and for the report."""

from stepdiff.analyze.units import Scale, Share
from stepdiff.records.bisection import Bisection, Row, Trial, Version
from stepdiff.records.run import Status
from stepdiff.report.blocks import Blocks, Bullets, Code, Paragraph, Table
from stepdiff.report.labels import world_words
from stepdiff.report.text import Text, code, joined, link, prose, shorten, strong, words

MOST_ROWS = 8
MOST_NAMED = 10
MOST_ERROR_CHARS = 110
_QUANTITIES = {"memory": ("Peak memory", Scale("bytes")), "time": ("Step time", Scale("ms"))}


def answer(found: Bisection) -> str:
    before, after = found.before.version.name, found.after.version.name
    where = f"between {before} and {after}" if found.between else f"at {after}"
    if found.on == "status":
        turn = "begins" if found.after.status == Status.OK else "ceases"
        return f"The run {turn} to work {where}."
    if found.on == "accuracy":
        return f"The numbers change {where}."
    what, _ = _QUANTITIES[found.on]
    if found.change is None:
        return f"{what} changes {where}."
    return f"{what} {'rises' if found.change > 0 else 'falls'} by {abs(found.change):.1%} {where}."


def bisection_blocks(found: Bisection, diff: str = "") -> Blocks:
    before, after = found.before.version, found.after.version
    yield Paragraph(joined([strong(answer(found)), link(after.subject, after.url)], " "))
    yield Bullets([words("before: {}", described(before)), words("after: {}", described(after))])
    if found.numbers:
        yield Paragraph(prose(" ".join(found.numbers)))
    if found.between:
        names = ", ".join(_some([version.name for version in found.between]))
        yield Paragraph(f"The change may be in any of these, which could not be judged: {names}")
    if found.walk == "releases":
        ends = f"--good {before.name} --bad {after.name} --commits"
        yield Paragraph(words("To find the commit, bisect again with {}", code(ends)))
    yield Table(
        ["Version", "Behaves like", "Outcome"],
        [[code(trial.version.name), trial.side, _outcome(trial)] for trial in found.trials],
        f"Tried {len(found.trials)} of {found.versions} {found.walk}",
        f"Arm {found.arm}, from {found.good} (good) to {found.bad} (bad), {found.date[:10]}:"
        f" {world_words(found.world, found.hardware.name)} (setting {found.setting}).",
    )
    if found.ledger and found.change is not None:
        yield _ledger(found, change_in_words(found.change, found.interval))
    if found.blamed:
        yield Paragraph(words("Blamed: {}", code(found.blamed)))
    if found.blamed and found.edited != found.blamed:
        caller = found.edited and words(
            " The nearest caller that changed is {}", code(found.edited)
        )
        yield Paragraph(words("Its own source is the same on both sides.{}", caller))
    if diff:
        yield Code(diff, "diff")
    yield Bullets(list(map(code, _some(found.changed_files))), "Python files that differ")
    yield Bullets(found.warnings, "Doubts")


def described(version: Version) -> Text:
    return joined([code(version.name), version.date, version.subject], " ")


def _outcome(trial: Trial) -> Text | str:
    if trial.numbers:
        return trial.numbers
    if trial.change is None:
        return joined([trial.status, code(shorten(trial.error, MOST_ERROR_CHARS))], ": ")
    rounds = f" in {trial.rounds} rounds" if trial.rounds else ""
    return change_in_words(trial.change, trial.interval) + rounds + ", unsure" * trial.unsure


def change_in_words(change: float, interval: tuple[float, float] | None) -> str:
    ends = " to ".join(Share(end).signed for end in interval or ())
    return Share(change).signed + (f" (95% interval {ends})" if ends else "")


def _ledger(found: Bisection, change: str) -> Table:
    largest = sorted(found.ledger, key=lambda row: -abs(row.delta))[:MOST_ROWS]
    rows = [row for row in found.ledger if row in largest]
    if rest := [row for row in found.ledger if row not in largest]:
        delta, share = sum(row.delta for row in rest), sum(row.share for row in rest)
        rows.append(Row(f"({len(rest)} smaller rows)", delta, share))
    _, scale = _QUANTITIES[found.on]
    show = scale.unit_for(largest[0].delta).show
    amounts = ["" if found.world.ratios_only else show(row.delta, True) for row in rows]
    return Table(
        ["Function", "Share", "Change"],
        [[code(r.site), Share(r.share).signed, n] for r, n in zip(rows, amounts, strict=True)],
        f"Across the boundary, {change}",
        names_last=True,
    )


def _some(names: list[str]) -> list[str]:
    left_out = len(names) - MOST_NAMED
    return [*names[:MOST_NAMED], f"and {left_out} more"] if left_out > 1 else names
