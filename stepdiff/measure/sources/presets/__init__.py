"""Completes an overlay that holds Megatron or Bridge. Any other tree needs only its own files."""

from pathlib import Path

from stepdiff.case.model import Case, Setting
from stepdiff.measure.sources.fetch import Fetched, Sources
from stepdiff.measure.sources.presets import bridge, megatron
from stepdiff.megatron_facts.layout import BRIDGE, MEGATRON
from stepdiff.records.tree import Tree


def with_supplied_trees(
    fetched: dict[Tree, Fetched], case: Case, setting: Setting, sources: Sources
) -> dict[Tree, Fetched]:
    """Add the trees that the arm does not name, but cannot run without on this machine."""
    supplied = None if BRIDGE in fetched else bridge.bridge_to_supply(case, setting, sources)
    return fetched | {BRIDGE: supplied} if supplied else fetched


def dependencies_of(tree: Tree, fetched: Fetched, sources: Sources) -> list[Path]:
    """Return the layers with the other packages that the tree needs."""
    return bridge.requirement_layers(fetched, sources) if tree == BRIDGE else []


def missing_parts_of(tree: Tree, fetched: Fetched, sources: Sources) -> list[Path]:
    """Return the layers with the tree's own files that its wheel or its repository lacks."""
    if tree != MEGATRON:
        return []
    return [*megatron.dataset_library(fetched, sources), *megatron.training_loop(fetched, sources)]


def finish_overlay(folder: Path) -> None:
    megatron.mark_as_compiled(folder)
