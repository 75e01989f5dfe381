"""Tells what each intervention did to the gap, and which rows of the ledger that confirms."""

from pathlib import Path

from msgspec import Struct

from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.metric import Direction
from stepdiff.analyze.question import MOSTLY
from stepdiff.analyze.units import Amount, Scale, Share
from stepdiff.case import Arm
from stepdiff.records.answer import LEAST_TO_CONFIRM
from stepdiff.records.launch import parse_flags

EXPERIMENTS = "experiments"  # a folder of patches that are never offered as a fix


class Effect(Struct, frozen=True):
    """What one arm does to the case's step time or peak memory."""

    arm: str
    against: str
    delta: Amount
    direction: Direction
    gap_share: Share | None  # of the gap: closed from the candidate, or opened from the baseline
    predicted: Amount | None  # from the ledger, without this arm's own step time or peak
    confirms: tuple[str, ...]  # sites


class CallChange(Struct, frozen=True):
    """The change in a step's calls. Counts repeat exactly where times drown in noise."""

    functions: float  # of the program, without its libraries
    operators: float
    total: float  # with library functions and builtins, which vary a little
    sites: list[tuple[str, float, float]]  # before and after; the largest change first


def interventions(runs: Evidence) -> list[Arm]:
    arms = runs.case.arms.values()
    return [arm for arm in arms if arm.role == "intervention" and not arm.sweep]


def effects(runs: Evidence) -> list[Effect]:
    if runs.case.question == "accuracy":  # no gap to close: its section has each arm's verdict
        return []
    found = (attempt(_effect, runs, arm.name) for arm in interventions(runs))
    return [effect for effect in found if effect]


def confirmed_sites(runs: Evidence) -> dict[str, str]:
    """Return each site that is more than a suspect, with the narrowest arm that shows it."""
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


def fixes(runs: Evidence) -> list[Effect]:
    """Return the patched arms that help, the best first, but none whose patches another has."""
    helping = [e for e in effects(runs) if e.direction == "down" and added_patches(runs, e.arm)]
    helping = [e for e in helping if EXPERIMENTS not in _folders_of_patches(runs, e.arm)]
    helping.sort(key=lambda effect: (effect.against != runs.candidate, effect.delta))
    kept: list[Effect] = []
    for effect in helping:
        own = set(runs.arm(effect.arm).patches)
        if not any(own <= set(runs.arm(better.arm).patches) for better in kept):
            kept.append(effect)
    return kept


def _folders_of_patches(runs: Evidence, arm: str) -> set[str]:
    return {patch.parent.name for patch in runs.arm(arm).patches}


def added_patches(runs: Evidence, arm: str) -> list[Path]:
    """Return the patches that were applied to the arm, without those that it inherits."""
    applied = {patch.name for patch in runs.last_run(arm).patches if patch.state == "applied"}
    inherited = runs.arm(runs.followed(arm)).patches
    return [p for p in runs.arm(arm).patches if p.name in applied and p not in inherited]


def shown_in(runs: Evidence) -> Scale:
    """Return the scale of the case's question. Without a GPU, every arm has the baseline's."""
    return runs.ask(runs.baseline).scale


def _effect(runs: Evidence, arm: str) -> Effect:
    against, tried, gap = runs.followed(arm), runs.ask(arm), attempt(runs.ask)
    scale, predicted, share = shown_in(runs), None, None
    if gap and against in (runs.baseline, runs.candidate):
        predicted = gap.predict(tried)
        if gap.direction == "up":
            share = Share(tried.gap / gap.gap * (1 if against == runs.baseline else -1))
    closes_the_gap = tried.direction == "down" and (share or 0) >= LEAST_TO_CONFIRM
    # An arm that saves far less than its rows predict contradicts the ledger.
    is_borne_out = closes_the_gap and predicted and tried.gap <= MOSTLY * predicted.delta
    is_proof = is_borne_out and against == runs.candidate and _is_one_change(runs, arm)
    return Effect(
        arm,
        against,
        scale(tried.gap),
        tried.direction or "unsure",
        share,
        scale(predicted.delta) if predicted else None,
        predicted.undone if predicted and is_proof else (),
    )


def _is_one_change(runs: Evidence, arm: str) -> bool:
    """Another version, or a bundle of changes, proves nothing about any one row."""
    against = runs.followed(arm)
    this, other = runs.arm(arm), runs.arm(against)
    pairs = ((parse_flags(runs.args(arm)), parse_flags(runs.args(against))), (this.env, other.env))
    changed = sum(x.get(name) != y.get(name) for x, y in pairs for name in {*x, *y})
    changed += len(added_patches(runs, arm)) + len(set(this.pins) - set(other.pins))
    return changed <= 1 and runs.version(arm) == runs.version(against)
