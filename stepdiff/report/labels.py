"""How arms and the places where they ran are named and coloured, alike everywhere."""

import re
from typing import Literal, NamedTuple

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.case_results.run_sets import RunSet
from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.case.model import FULL
from stepdiff.records.run import Role
from stepdiff.records.wording import counted
from stepdiff.records.world import World
from stepdiff.report.text import Text, prose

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
    """Return the arms by their role, without the points of sweeps."""
    arms = [arm for arm in runs.case.arms.values() if not arm.sweep]
    return [arm.name for arm in sorted(arms, key=lambda arm: _ORDER.index(arm.role))]


def reference_in(runs: Evidence) -> str:
    """Return the reference arm if it ran, or else the baseline."""
    references = (arm.name for arm in runs.case.arms.values() if arm.role == "reference")
    return next((a for a in references if attempt(runs.runs_for, a, "accuracy")), runs.baseline)


def place(runs: RunSet) -> str:
    """Return the short name of a set of runs. A report says once what it stands for."""
    here = " of this machine" if runs.origin == "this machine" else ""
    remarks = ["scaled down"] if runs.world.scale == "reduced" else []
    remarks += ["predicted"] if runs.world.is_dry else []
    if runs.setting not in (FULL, runs.world.name):
        remarks.append(f"setting {runs.setting}")
    name = world_name(runs.world, runs.hardware) + here
    return f"{name} ({', '.join(remarks)})" if remarks else name


def where(runs: RunSet) -> str:
    """Return the small print of a table or a figure."""
    return f"{'Recorded' if runs.origin == 'recorded' else 'Measured'} with {place(runs)}."


def in_full(runs: RunSet) -> str:
    """Describe the ranks, the hardware and the dates of a set of runs."""
    hardware = f"{runs.hardware} in each of {runs.nodes} nodes" if runs.nodes > 1 else runs.hardware
    dates = " to ".join(dict.fromkeys([runs.dates[0], runs.dates[-1]]))
    no_gpu = "" if runs.world.on_gpu else ", with no GPU"
    return f"{world_words(runs.world, hardware)}{no_gpu}, {dates}"


def world_name(world: World, hardware: str) -> str:
    """Name the ranks that really ran and their device, as in "2 ranks on one H200"."""
    if world.is_dry:
        return "dry runs"
    device = "a CPU" if world.ratios_only else re.sub(r"NVIDIA | \d+GB.*", "", hardware)
    ranks = "one rank" if world.processes == 1 else f"{world.processes} ranks"
    if world.ranks == 1:  # "one rank" always stands for one of several
        ranks = "a single process"
    return f"{ranks} on {re.sub('^1 x', 'one', device)}"


def world_words(world: World, hardware: str) -> str:
    if world.is_dry:
        others = f", as one of {world.ranks} ranks" if world.ranks > 1 else ""
        ranks = f"dry runs on {hardware}{others}, which predict an H100's figures"
    elif world.peers == "fake" and world.ranks > 1:
        ranks = f"rank 0 of {world.ranks} on {hardware}, the other ranks simulated"
    else:
        is_shared = world.devices != "each" and world.ranks > 1
        ranks = f"{counted(world.ranks, 'real rank')} {'sharing' if is_shared else 'on'} {hardware}"
    return f"{ranks}, model scaled down" if world.scale == "reduced" else ranks
