"""How arms and worlds are named and coloured, alike in every table and figure."""

from typing import NamedTuple

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.run_sets import RunSet
from stepdiff.case.model import FULL
from stepdiff.records.run import Role
from stepdiff.records.world import World
from stepdiff.report.text import count, prose

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS: dict[Role, str] = {
    "baseline": "#0072B2",
    "control": "#56B4E9",
    "candidate": "#D55E00",
    "intervention": "#009E73",
    "reference": "#666666",
}


class Label(NamedTuple):
    title: str
    role: Role

    @property
    def colour(self) -> str:
        return COLOURS[self.role]

    @property
    def text(self) -> Markup:
        return prose(self.title)


def label(runs: Evidence, arm: str) -> Label:
    return Label(runs.title(arm), runs.case.arms[arm].role)


def title(runs: Evidence, arm: str) -> Markup:
    return label(runs, arm).text


def arms_in_order(runs: Evidence) -> list[str]:
    """Without the points of sweeps."""
    arms = [arm for arm in runs.case.arms.values() if not arm.sweep]
    return [arm.name for arm in sorted(arms, key=lambda arm: list(COLOURS).index(arm.role))]


def place(runs: RunSet) -> str:
    """A short name for a set of runs."""
    setting = "" if runs.setting in (FULL, runs.world.name) else f" ({runs.setting})"
    return f"{runs.world.name}{setting}, {runs.hardware}, {runs.origin}"


def where(runs: RunSet, timed: bool = False) -> str:
    """The world, hardware and date that go with every table and figure."""
    world = runs.world
    hardware = runs.hardware + f" in each of {runs.nodes} nodes" * (runs.nodes > 1)
    words = world_words(world, hardware) + "; host time, one rank" * (
        timed and world.peers == "fake"
    )
    setting = "" if runs.setting in (FULL, world.name) else f", setting {runs.setting}"
    dates = " to ".join(dict.fromkeys([runs.dates[0], runs.dates[-1]]))
    origin = "Recorded" if runs.origin == "recorded" else "This machine,"
    return f"World {world.name}{setting}: {words}. {origin} {dates}."


def world_words(world: World, hardware: str) -> str:
    if world.peers == "fake":
        ranks = f"rank 0 of {world.ranks} alone on"
    else:
        is_shared = world.devices != "each" and world.ranks > 1
        ranks = f"{count(world.ranks, 'real rank')} {'sharing' if is_shared else 'on'}"
    scale = "; scaled down" * (world.scale == "reduced")
    return f"{ranks} {hardware}{scale}{'; no GPU' * world.ratios_only}"
