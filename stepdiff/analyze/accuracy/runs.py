"""A side's runs that took fingerprints."""

from functools import cached_property
from pathlib import Path
from weakref import WeakKeyDictionary

from stepdiff.analyze.accuracy.floor import Floor
from stepdiff.analyze.accuracy.gaps import gaps_between
from stepdiff.analyze.series import Series
from stepdiff.analyze.side import Side
from stepdiff.read.fingerprints import read_fingerprints
from stepdiff.records.errors import InputError
from stepdiff.records.fingerprints import Ranks
from stepdiff.records.questions import FINGERPRINTED
from stepdiff.records.run import Purpose, StoredRun


class Fingerprinted:
    def __init__(self, series: list[Series]) -> None:
        """Of each kind, the last. A run that failed still shows what came before its failure."""
        runs = [(one.run, one) for one in series if one.run and one.run.purpose in FINGERPRINTED]
        self.series = {run.purpose: one for run, one in sorted(runs, key=lambda pair: pair[0].ok)}

    @cached_property
    def own(self) -> Ranks:
        return self._read("fingerprints")

    @cached_property
    def floor(self) -> Floor | None:
        runs = (one.run for purpose, one in self.series.items() if purpose != "fingerprints")
        if sum(bool(run and run.ok) for run in runs) < 2:
            return None
        again, perturbed = self._read("repeat"), self._read("perturbed")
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
