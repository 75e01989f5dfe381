"""Finds and reads the runs of a side that took fingerprints."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import permutations
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.json import encode

from stepdiff.analyze.accuracy.first_difference import numbers_of
from stepdiff.analyze.accuracy.floor import Floor
from stepdiff.analyze.accuracy.gaps import gaps_between
from stepdiff.analyze.accuracy.kept import KeptNumbers, load_kept
from stepdiff.analyze.accuracy.numbers import Numbers
from stepdiff.analyze.sides.series import Series, run_series
from stepdiff.analyze.sides.side import Side
from stepdiff.read.fingerprints import read_fingerprints
from stepdiff.records.errors import InputError
from stepdiff.records.questions import FINGERPRINTED
from stepdiff.records.recordings.fingerprints import Ranks
from stepdiff.records.run import Purpose, StoredRun, ran_alike


class Fingerprinted:
    def __init__(self, series: list[Series]) -> None:
        """Take the last run of each purpose. One that failed still shows what came before."""
        runs = [(one.run, one) for one in series if one.run and one.run.purpose in FINGERPRINTED]
        self.series = {run.purpose: one for run, one in sorted(runs, key=lambda pair: pair[0].ok)}

    def against(self, a: "Fingerprinted") -> Numbers | None:
        if not (a.folder and self.folder):
            return None
        kept = load_kept(self.folder)
        if kept is not None or load_kept(a.folder) is not None:
            return (kept or {}).get(a.folder.name)
        if not (a.own and self.own):
            return None
        found = numbers_of(a.own, self.own, a.floor, a.has_fake_peers or self.has_fake_peers)
        return found if (a.is_whole and self.is_whole) or found.verdict == "differs" else None

    @property
    def folder(self) -> Path | None:
        one = self.series.get("fingerprints")
        return Path(one.name) if one else None

    @cached_property
    def own(self) -> Ranks:
        return self._read("fingerprints")

    @cached_property
    def floor(self) -> Floor | None:
        runs = (one.run for purpose, one in self.series.items() if purpose != "fingerprints")
        if sum(bool(run and run.ok) for run in runs) < 2:
            return None
        again, perturbed = self._read("repeat"), self._read("perturbed")
        ends = {one.final_step for run in (self.own, again, perturbed) for one in run.values()}
        if len(ends) > 1:  # steps that have no floor would pass as rounding
            return None
        return Floor(gaps_between(self.own, again), gaps_between(self.own, perturbed))

    @property
    def is_whole(self) -> bool:
        return bool((one := self.series.get("fingerprints")) and one.run and one.run.ok)

    @property
    def has_fake_peers(self) -> bool:
        return any(one.run and one.run.where.peers == "fake" for one in self.series.values())

    def _read(self, purpose: Purpose) -> Ranks:
        if not ((one := self.series.get(purpose)) and one.run):
            return {}
        files = StoredRun(one.run, Path(one.name)).recordings("fingerprints")
        try:
            if one.run.ok and not files:
                raise InputError(f"{one.name}: its fingerprints are missing")
            return {rank: read_fingerprints(path) for rank, path in files.items()}
        except InputError as error:
            remedy = "Restore the run, or move its folder away so that it is made again."
            raise InputError(f"{error}. {remedy}") from error


_of_side: WeakKeyDictionary[Side, Fingerprinted] = WeakKeyDictionary()


def fingerprinted(side: Side) -> Fingerprinted:
    """A baseline is read once, however many arms are set against it."""
    if side not in _of_side:
        _of_side[side] = Fingerprinted(side.series)
    return _of_side[side]


def worth_keeping(runs: Iterable[StoredRun]) -> dict[Path, KeptNumbers]:
    """Return, by folder, the verdicts that can be kept in place of a run's fingerprints.

    There is one against each baseline that has a floor. A run with no such baseline is not listed.
    """
    places: dict[bytes, list[StoredRun]] = defaultdict(list)
    for stored in (stored for stored in runs if stored.run.purpose in FINGERPRINTED):
        run = stored.run
        place = str(stored.folder.parent), run.setting, run.where, run.hardware
        places[encode(place)].append(stored)
    kept: dict[Path, KeptNumbers] = {}
    for alike in (alike for here in places.values() for alike in _sets_of_alike(here)):
        arms: dict[bytes, list[StoredRun]] = defaultdict(list)
        for stored in alike:
            run = stored.run
            arm = run.arm, run.sources, run.patches, run.args, run.env, run.pins
            arms[encode(arm)].append(stored)
        sides = [Fingerprinted(list(map(run_series, own))) for own in arms.values()]
        for a, b in permutations(sides, 2):
            if len(a.series) == len(FINGERPRINTED) and (numbers := b.against(a)):
                assert a.folder and b.folder
                kept |= {Path(one.name): kept.get(Path(one.name), {}) for one in a.series.values()}
                kept.setdefault(b.folder, {})[a.folder.name] = numbers
    return kept


def _sets_of_alike(runs: list[StoredRun]) -> list[list[StoredRun]]:
    """Return the sets of runs that used the same code and data. A run may be in several."""
    sets: list[list[StoredRun]] = []
    for first in reversed(runs):
        if not any(first in alike for alike in sets):
            alike = [first]
            for stored in reversed(runs):
                if all(ran_alike(stored.run, other.run) for other in alike):
                    alike.append(stored)
            sets.append([stored for stored in runs if stored in alike])
    return sets
