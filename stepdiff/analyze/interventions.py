"""What each intervention did to the gap, and which rows of the ledger that confirms."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.readings import attempt
from stepdiff.analyze.time.alignment import profiles
from stepdiff.analyze.units import Amount, Change, Share
from stepdiff.case import Arm
from stepdiff.records.trace import Trace

SAME_PEAK_WITHIN = 0.02
WHOLE_GAP = 0.9
CONFIRMS = 0.5  # of a row must go, and of the predicted saving must be measured

Direction = Literal["up", "down", "none", "unsure"]
_DIRECTIONS: dict[str, Direction] = {
    "slower": "up",
    "faster": "down",
    "same": "none",
    "unsure": "unsure",
}


class Effect(Struct, frozen=True):
    """Of one arm on the case's question: step time, or peak memory."""

    arm: str
    against: str
    delta: Amount
    direction: Direction
    gap_share: Share | None  # of the gap: closed from the candidate, or opened from the baseline
    predicted: Amount | None  # from the ledger, without this arm's own step time or peak
    confirms: tuple[str, ...]  # sites


class CallChange(Struct, frozen=True):
    """In a step. Counts repeat exactly where times drown in noise."""

    functions: float  # of the program, without its libraries
    operators: float
    total: float  # with library functions and builtins, which vary a little
    sites: list[tuple[str, float, float]]  # before and after; the largest change first


def direction(runs: Evidence, arm: str, against: str = "", question: str = "") -> Direction:
    if (question or runs.case.question) == "time":
        return _DIRECTIONS[runs.time_change(arm, against).verdict]
    change = runs.peak_change(arm, against)
    return "none" if abs(change) <= SAME_PEAK_WITHIN else "up" if change > 0 else "down"


def change_from_baseline(runs: Evidence, arm: str) -> Change | Share:
    if runs.case.question == "time":
        return runs.time_change(arm, runs.baseline)
    return runs.peak_change(arm, runs.baseline)


def share_from_baseline(runs: Evidence, arm: str) -> Share:
    """The estimate alone, without a step time's interval."""
    change = change_from_baseline(runs, arm)
    return change.value if isinstance(change, Change) else change


def interventions(runs: Evidence) -> list[Arm]:
    arms = runs.case.arms.values()
    return [arm for arm in arms if arm.role == "intervention" and not arm.sweep]


def effects(runs: Evidence) -> list[Effect]:
    found = (attempt(_effect, runs, arm.name) for arm in interventions(runs))
    return [effect for effect in found if effect]


def confirmed_sites(runs: Evidence) -> dict[str, str]:
    """For each site that is more than a suspect, the narrowest intervention that shows it."""
    by_width = sorted(effects(runs), key=lambda effect: len(effect.confirms))
    return {site: effect.arm for effect in reversed(by_width) for site in effect.confirms}


def call_change(runs: Evidence, arm: str) -> CallChange:
    sides = runs.followed(arm), arm
    before, after = map(runs.calls_by_site, sides)
    a, b = map(runs.as_profiled, sides)
    sites = [(site, before.get(site, 0), after.get(site, 0)) for site in before | after]
    changed = [row for row in sites if abs(row[2] - row[1]) >= 1]
    changed.sort(key=lambda row: (-abs(row[2] - row[1]), row[0]))
    return CallChange(
        b.site_calls - a.site_calls, b.operator_calls - a.operator_calls, b.calls - a.calls, changed
    )


def _effect(runs: Evidence, arm: str) -> Effect:
    against = runs.followed(arm)
    delta, moved = runs.gap(against, arm), direction(runs, arm)
    predict = _predict_time if runs.case.question == "time" else _predict_memory
    predicted, sites = attempt(predict, runs, arm) or (None, ())
    # Another version differs in more than the row, so it proves nothing about the row.
    is_fair = against == runs.candidate and runs.version(arm) == runs.version(against)
    delivers = predicted is not None and moved == "down" and delta <= CONFIRMS * predicted
    return Effect(
        arm,
        against,
        delta,
        moved,
        attempt(_gap_share, runs, arm),
        predicted,
        sites if is_fair and delivers else (),
    )


def _gap_share(runs: Evidence, arm: str) -> Share | None:
    against = runs.followed(arm)
    if direction(runs, runs.candidate) != "up" or against not in (runs.baseline, runs.candidate):
        return None
    share = Share(float(runs.gap(against, arm)) / float(runs.gap()))
    return share if against == runs.baseline else -share


def _predict_memory(runs: Evidence, arm: str) -> tuple[Amount | None, tuple[str, ...]]:
    """The gap's own row for the site that the intervention moves most."""
    against = runs.followed(arm)
    if against not in (runs.baseline, runs.candidate):
        return None, ()
    sign = 1 if against == runs.baseline else -1
    moved = {row.site: sign * row.delta_bytes for row in runs.memory_ledger(against, arm).rows}
    grown = [row for row in runs.memory_ledger().rows if row.delta_bytes > 0]
    undone = [row for row in grown if moved.get(row.site, 0) >= CONFIRMS * row.delta_bytes]
    if not undone or undone[0].delta_bytes < SAME_PEAK_WITHIN * runs.peak(runs.baseline):
        return None, ()
    return runs.bytes(sign * undone[0].delta_bytes), (undone[0].site,)


def _predict_time(runs: Evidence, arm: str) -> tuple[Amount | None, tuple[str, ...]]:
    """Each site's time in the ledger, scaled by the change in the calls made there. New
    sites are priced at the average call."""
    against = runs.followed(arm)
    ledger = runs.time_ledger(runs.baseline, against)
    if ledger.b.pace != "host":  # calls say nothing about the time that kernels take
        return None, ()
    before, after = _work_by_site(runs.read.traces(against), runs.read.traces(arm))
    ms = {row.site: row.b_ms for row in ledger.rows}
    average = ledger.b.step_ms / max(before.total(), 1)
    change = {
        site: ms.get(site, 0) * (after[site] / before[site] - 1)
        if after[site] < before[site]
        else average * (after[site] - before[site])
        for site in sorted(before | after)
    }
    undone = [r.site for r in ledger.suspects() if -change.get(r.site, 0) >= CONFIRMS * r.delta_ms]
    return runs.ms(sum(change.values())), tuple(undone)


def _work_by_site(*sides: Sequence[Trace]) -> list[Counter[str]]:
    sites, made = profiles(*sides)
    counts = (profile.by_site(profile.calls[:, :3].sum(1), len(sites)) for profile in made)
    return [Counter(dict(zip(sites, calls.round(6).tolist(), strict=True))) for calls in counts]
