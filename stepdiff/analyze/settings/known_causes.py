"""Matches a side's versions, flags and ledger sites to the faults in known_causes.toml."""

import re
from collections.abc import Collection
from functools import partial

from msgspec import Struct

from stepdiff.analyze.settings.difference import Settings, setting
from stepdiff.megatron_facts.known_causes import WORKED_OUT, Clue, KnownCause, known_causes


class Suspect(Struct, frozen=True):
    """A match, which only an intervention could confirm."""

    cause: KnownCause
    side: str  # "A" or "B"
    matched: list[Clue]


def suspects(side: str, settings: Settings, symptoms: dict[str, Collection[str]]) -> list[Suspect]:
    """`symptoms` has the quantities in which this side may be the worse, each with its sites."""
    found = []
    for cause in known_causes():
        if cause.symptom not in symptoms:
            continue
        sites = symptoms[cause.symptom]
        results: dict[Clue, bool | None] = {
            "versions": _all([_in_range(settings, *entry) for entry in cause.versions.items()]),
            "flags": _all([_has_flag(settings, *entry) for entry in cause.flags.items()]),
            "sites": any(part in site for part in cause.sites for site in sites) or None,
        }
        matched = [kind for kind, result in results.items() if result]
        if False not in results.values() and any(set(way) <= set(matched) for way in cause.enough):
            found.append(Suspect(cause, side, matched))
    return found


def _all(results: list[bool | None]) -> bool | None:
    """Return whether all are true, or None if that cannot be known."""
    if False in results:
        return False
    return None if None in results or not results else True


def _in_range(settings: Settings, package: str, span: tuple[str, str]) -> bool | None:
    versions = {
        name.replace("_", "-"): value for name, value in settings.get("version", {}).items()
    }
    version, (first, fixed) = _release(str(versions.get(package, ""))), map(_release, span)
    if not version:
        return None
    return first <= version and (not fixed or version < fixed)


def _release(version: str) -> tuple[int, ...]:
    found = re.match(r"\d{1,6}(\.\d{1,6})+", version)
    return tuple(map(int, found[0].split("."))) if found else ()


def _has_flag(settings: Settings, name: str, wanted: list[str]) -> bool | None:
    if not {"given", "resolved"} & settings.keys():
        return None
    if name in WORKED_OUT:
        value = WORKED_OUT[name](partial(setting, settings))
        return None if value is None else str(value) in wanted
    return str(setting(settings, name) or False) in wanted
