"""The Megatron-Bridge of an overlay, with those of its needs that this Python does not meet."""

from importlib import metadata
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from stepdiff.case.model import Case, Setting
from stepdiff.case.recipe import arm_megatron, runs_in
from stepdiff.measure.host.installed import installed_version, installed_versions, unmet
from stepdiff.measure.sources.fetch import Fetched, Sources, scripts_ref
from stepdiff.megatron_facts import bridge as facts
from stepdiff.megatron_facts.layout import BRIDGE, BRIDGE_MODULE, MEGATRON


def versions_served(case: Case, setting: Setting) -> tuple[str, ...]:
    """Return the Megatron versions that decide which Bridge the setting's arms all get."""
    arms = [arm for arm in case.arms.values() if runs_in(setting, arm)]
    sides = [arm for arm in arms if arm.role in ("baseline", "candidate")] or arms
    return setting.bridge_serves or tuple(arm_megatron(setting, arm) for arm in sides)


def bridge_for(case: Case, setting: Setting, sources: Sources) -> Fetched | None:
    """Return the Bridge that the setting names, or the pinned one if this machine's will not do.

    The answer does not depend on the arm, as a difference between arms could then be Bridge's.
    """
    if setting.bridge:
        return sources.fetch(BRIDGE, setting.bridge)
    if BRIDGE_MODULE not in setting.needs or not _lacks_only_bridge(setting):
        return None
    scripts_from = scripts_ref(case, setting)
    served = (sources.fetch(MEGATRON, v, scripts_from) for v in versions_served(case, setting) if v)
    if not any(facts.needs_pinned_bridge(megatron.folder) for megatron in served):
        return None
    pinned = sources.fetch(BRIDGE, facts.PINNED_BRIDGE)
    return replace(pinned, source=replace(pinned.source, requested=""))


def _lacks_only_bridge(setting: Setting) -> bool:
    """A Python that lacks more is only preparing for another, whose Bridge it cannot see."""
    is_too_old = facts.is_older_than_pinned(installed_version(BRIDGE.distribution))
    return is_too_old or unmet(setting.needs) == [BRIDGE_MODULE]


def needs_of(bridge: Fetched, sources: Sources) -> list[Path]:
    """A layer with what is missing here, or too old. All that will do is used as it is."""
    if not (wanted := _requirements(bridge.folder)):
        return []
    installed = {name: version.partition("+")[0] for name, version in installed_versions().items()}
    if "numpy" in installed:  # torch was compiled against it
        wanted.append(f"numpy=={installed['numpy']}")
    resolved = sources.resolved(
        wanted, facts.IMPORTED_BY_TRAINING | installed, without=facts.LEFT_TO_THE_MACHINE
    )
    lacking = tuple(f"{name}=={v}" for name, v in resolved.items() if installed.get(name) != v)
    return [sources.pinned(lacking)] if lacking else []


def _requirements(folder: Path) -> list[str]:
    """With a wheel's own bounds. A git ref or a checkout has none to read."""
    wheel = next(iter(metadata.distributions(path=[str(folder)])), None)
    if wheel is None:
        return []
    asked = {
        canonicalize_name(need.name): need.specifier
        for need in map(Requirement, wheel.requires or ())
        if not need.marker or need.marker.evaluate({"extra": ""})
    }
    wanted = [
        f"{name}{bounds}" for name, bounds in asked.items() if name in facts.IMPORTED_BY_TRAINING
    ]
    return [*wanted, *(facts.THROUGH_CORE if MEGATRON.distribution in asked else ())]
