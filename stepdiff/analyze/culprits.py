"""Which of `stepdiff explain`'s stored answers are about a case as it was requested."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from stepdiff.analyze.case_results.run_sets import RunSet
from stepdiff.case import Case
from stepdiff.case.own_files import ran_todays_files
from stepdiff.case.recipe import sides_digests
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.bisection import FOLDER
from stepdiff.records.culprit import Culprit, culprit_files, load_culprit, sources_of
from stepdiff.records.run import RUN_FILE, load_run, ran_alike


class StoredCulprit(NamedTuple):
    culprit: Culprit
    record: Path


def current_culprits(
    case: Case, folders: Iterable[Path], sets: Sequence[RunSet]
) -> list[StoredCulprit]:
    """The best first: confirmed, on a GPU, and new."""
    stored = (StoredCulprit(load_culprit(f), f) for one in folders for f in culprit_files(one))
    found = [one for one in stored if _is_current(one, case, sets)]
    found.sort(key=lambda one: one.culprit.date, reverse=True)
    return sorted(found, key=lambda one: (not one.culprit.confirmed, one.culprit.world.ratios_only))


def _is_current(stored: StoredCulprit, case: Case, sets: Sequence[RunSet]) -> bool:
    """A branch may have moved since, and a checkout may have been edited."""
    culprit = stored.culprit
    setting = case.settings.get(culprit.setting)
    if not setting or culprit.recipe not in sides_digests(case, setting):
        return False
    folders = (stored.record.parents[1] / FOLDER / name for name in culprit.runs)
    own = [load_run(folder).run for folder in folders if (folder / RUN_FILE).is_file()]
    if not all(ran_todays_files(run, case) for run in own if run.used):
        return False
    own_version = setting.versions.get(MEGATRON)
    alike = [s for s in sets if case.settings[s.setting].versions.get(MEGATRON) == own_version]
    alike.sort(key=lambda runs: (runs.origin == "recorded", runs.setting != setting.name))
    sides = case.baseline.name, case.candidate.name
    for runs in alike[:1]:
        made = sorted((s.run for s in runs.runs if s.run.arm in sides), key=lambda run: run.date)
        sources = sources_of({run.arm: run for run in made}.values())
        is_alike = all(ran_alike(x, y, otherwise=True) for x in own if x.used for y in made)
        return is_alike and set(sources) <= set(culprit.sources)
    return True
