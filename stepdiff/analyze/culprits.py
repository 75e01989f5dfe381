"""Which of `stepdiff explain`'s stored answers are about a case as it was requested."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from stepdiff.analyze.run_sets import RunSet
from stepdiff.case import Case
from stepdiff.case.recipe import sides_digest
from stepdiff.records.culprit import Culprit, culprit_files, load_culprit, sources_of


class StoredCulprit(NamedTuple):
    culprit: Culprit
    record: Path


def current_culprits(
    case: Case, folders: Iterable[Path], sets: Sequence[RunSet]
) -> list[StoredCulprit]:
    """The best first: confirmed, on a GPU, and new."""
    stored = (StoredCulprit(load_culprit(f), f) for one in folders for f in culprit_files(one))
    found = [one for one in stored if _is_current(one.culprit, case, sets)]
    found.sort(key=lambda one: one.culprit.date, reverse=True)
    return sorted(found, key=lambda one: (not one.culprit.confirmed, one.culprit.world.ratios_only))


def _is_current(culprit: Culprit, case: Case, sets: Sequence[RunSet]) -> bool:
    """A branch may have moved since, and a checkout may have been edited."""
    setting = case.settings.get(culprit.setting)
    if not setting or culprit.recipe != sides_digest(case, setting):
        return False
    alike = [runs for runs in sets if case.settings[runs.setting].megatron == setting.megatron]
    alike.sort(key=lambda runs: (runs.origin == "recorded", runs.setting != setting.name))
    sides = case.baseline.name, case.candidate.name
    for runs in alike[:1]:
        made = sorted((s.run for s in runs.runs if s.run.arm in sides), key=lambda run: run.date)
        sources = sources_of({run.arm: run for run in made}.values())
        return set(sources) <= set(culprit.sources)
    return True
