"""A bisection, for a terminal."""

from collections.abc import Iterator

from stepdiff.analyze.units import Scale, Share
from stepdiff.records.bisection import Bisection, Row, Trial, Version
from stepdiff.report.escape import plain_text

MOST_ROWS = 8
MOST_NAMED = 10
MOST_ERROR_CHARS = 110


def bisection_text(found: Bisection, diff: str) -> str:
    parts = [_answer(found), _trials(found), _ledger(found), _source(found, diff), _warnings(found)]
    lines = ([plain_text(line.expandtabs()).rstrip() for line in part] for part in parts)
    return "\n\n".join("\n".join(part) for part in lines if part)


def _answer(found: Bisection) -> Iterator[str]:
    yield found.answer
    yield f"  before: {_described(found.before.version)}"
    yield f"  after:  {_described(found.after.version)}"
    if found.after.version.url:
        yield f"          {found.after.version.url}"
    if found.between:
        names = _some([version.name for version in found.between])
        yield f"The change may be in any of these, which could not be judged: {', '.join(names)}"
    if found.walk == "releases":
        ends = f"--good {found.before.version.name} --bad {found.after.version.name}"
        yield f"To find the commit, bisect again with {ends} --commits"


def _described(version: Version) -> str:
    return "  ".join(filter(None, [version.name, version.date, version.subject]))


def _trials(found: Bisection) -> Iterator[str]:
    yield (
        f"Arm {found.arm}, {found.world.name} world ({found.setting}), {found.hardware.name},"
        f" {found.date[:10]}. Tried {len(found.trials)} of {found.versions} {found.walk}:"
    )
    width = max(len(trial.version.name) for trial in found.trials)
    for trial in found.trials:
        yield f"  {trial.version.name:{width}}  {trial.side:7}  {_outcome(trial)}"


def _outcome(trial: Trial) -> str:
    if trial.change is None:
        return ": ".join(filter(None, [trial.status, trial.error[:MOST_ERROR_CHARS]]))
    rounds = f" in {trial.rounds} rounds" if trial.rounds else ""
    return _change(trial.change, trial.interval) + rounds + ", unsure" * trial.unsure


def _change(change: float, interval: tuple[float, float] | None) -> str:
    ends = " to ".join(Share(end).signed for end in interval or ())
    return Share(change).signed + (f" (95% interval {ends})" if ends else "")


def _ledger(found: Bisection) -> Iterator[str]:
    if not found.ledger or found.change is None:
        return
    whole = "peak" if found.on == "memory" else "step"
    yield f"Across the boundary, {_change(found.change, found.interval)} of the earlier {whole}:"
    largest = sorted(found.ledger, key=lambda row: -abs(row.delta))[:MOST_ROWS]
    rows = [row for row in found.ledger if row in largest]
    if rest := [row for row in found.ledger if row not in largest]:
        delta, share = sum(row.delta for row in rest), sum(row.share for row in rest)
        rows.append(Row(f"({len(rest)} smaller rows)", delta, share))
    unit = Scale("bytes" if found.on == "memory" else "ms").unit_for(largest[0].delta)
    for row in rows:
        amount = "" if found.world.ratios_only else f"{unit.show(row.delta, signed=True):>14}"
        yield f"  {Share(row.share).signed:>8}{amount}  {row.site}"


def _source(found: Bisection, diff: str) -> Iterator[str]:
    if found.blamed:
        yield f"Blamed: {found.blamed}"
    if found.blamed and found.edited != found.blamed:
        caller = f" The nearest caller that changed is {found.edited}" if found.edited else ""
        yield f"Its own source is the same on both sides.{caller}"
    yield from diff.splitlines()
    if found.changed_files:
        yield "Python files that differ:"
        yield from (f"  {name}" for name in _some(found.changed_files))


def _warnings(found: Bisection) -> Iterator[str]:
    return (f"Warning: {warning}" for warning in found.warnings)


def _some(names: list[str]) -> list[str]:
    left_out = len(names) - MOST_NAMED
    return [*names[:MOST_NAMED], f"and {left_out} more"] if left_out > 1 else names
