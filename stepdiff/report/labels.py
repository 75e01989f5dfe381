"""How arms and the places where they ran are named and coloured, alike everywhere."""

from typing import Literal, NamedTuple

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.case_results.run_sets import RunSet
from stepdiff.analyze.evidence import Evidence
from stepdiff.case.model import FULL
from stepdiff.records.run import Role
from stepdiff.records.world import World
from stepdiff.report.text import Text, count, prose

Kind = Role | Literal["fix", "made worse"]  # an intervention that is neither changed nothing

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS: dict[Kind, str] = {
    "baseline": "#0072B2",
    "control": "#56B4E9",
    "candidate": "#D55E00",
    "fix": "#009E73",
    "made worse": "#CC79A7",
    "intervention": "#E69F00",
    "reference": "#666666",
}
EFFECTS: dict[Kind, str] = {
    "fix": "helps",
    "made worse": "hurts",
    "intervention": "neither",
}
_ORDER = ("baseline", "control", "candidate", "intervention", "reference")
_BY_EFFECT: dict[str | None, Kind] = {"down": "fix", "up": "made worse"}


class Label(NamedTuple):
    title: str
    kind: Kind

    @property
    def colour(self) -> str:
        return COLOURS[self.kind]


def label(findings: Findings, runs: Evidence, arm: str) -> Label:
    """An intervention's colour says what it did in the most faithful runs."""
    kind: Kind = runs.arm(arm).role
    if kind == "intervention":
        for best in findings.answering(a=runs.followed(arm), b=arm)[:1]:
            kind = _BY_EFFECT.get(best.ask(arm).direction, kind)
    return Label(runs.title(arm), kind)


def title(runs: Evidence, arm: str) -> Text:
    return prose(runs.title(arm))


def arms_in_order(runs: Evidence) -> list[str]:
    """Without the points of sweeps."""
    arms = [arm for arm in runs.case.arms.values() if not arm.sweep]
    return [arm.name for arm in sorted(arms, key=lambda arm: _ORDER.index(arm.role))]


def place(runs: RunSet) -> str:
    """A short name for a set of runs."""
    hardware = "a CPU" if runs.world.ratios_only else runs.hardware
    here = " of this machine" * (runs.origin == "this machine")
    return f"{world_words(runs.world, hardware + here)}{_variant(runs)}"


def where(runs: RunSet) -> str:
    """The hardware and date that go with every table and figure."""
    hardware = runs.hardware + f" in each of {runs.nodes} nodes" * (runs.nodes > 1)
    dates = " to ".join(dict.fromkeys([runs.dates[0], runs.dates[-1]]))
    origin = "Recorded" if runs.origin == "recorded" else "Measured on this machine"
    no_gpu = ", with no GPU" * runs.world.ratios_only
    return f"{origin} {dates}: {world_words(runs.world, hardware)}{no_gpu}{_variant(runs)}."


def world_words(world: World, hardware: str) -> str:
    if world.peers == "fake" and world.ranks > 1:
        ranks = f"rank 0 of {world.ranks} on {hardware}, the other ranks simulated"
    else:
        is_shared = world.devices != "each" and world.ranks > 1
        ranks = f"{count(world.ranks, 'real rank')} {'sharing' if is_shared else 'on'} {hardware}"
    return ranks + ", model scaled down" * (world.scale == "reduced")


def _variant(runs: RunSet) -> str:
    return "" if runs.setting in (FULL, runs.world.name) else f" (setting {runs.setting})"
