"""All in which a case's two sides differ, as one list, and the arm for any mixture of them."""

from collections.abc import Hashable, Iterable
from pathlib import Path

from msgspec.structs import replace

from stepdiff.case import Arm, Setting
from stepdiff.measure.sources.overlays import store_edits
from stepdiff.records.culprit import Changed
from stepdiff.records.digest import digest
from stepdiff.search.edits.applying import mixed
from stepdiff.search.edits.edits import A, B, Edit, File, edits_between
from stepdiff.search.edits.settings import settings_between, with_settings
from stepdiff.search.suspects.narrow import Moved
from stepdiff.search.trial_runner import TrialRunner


class Differences:
    """Changes go by number: the edits first, then the settings."""

    def __init__(
        self, versions: TrialRunner, setting: Setting, a: Arm, b: Arm, cache: Path
    ) -> None:
        self.arms, self._cache = (a, b), cache
        self.settings = list(settings_between(setting, a, b))
        # A pin is one change, whatever its files are.
        like_b = replace(a, name=f"{a.name}-source", pins=b.pins)
        self.trees = versions.overlay(like_b), versions.overlay(b)
        self.edits = edits_between(*self.trees) if a.versions.keys() == b.versions.keys() else []
        self.all = frozenset(range(len(self.edits) + len(self.settings)))
        self.all_settings = self.all - frozenset(range(len(self.edits)))

    @property
    def groups(self) -> list[Hashable]:
        """One for each function. What lies outside any is on its own."""
        of_edits = (
            (edit.path, *(node.name for node in edit.scope[:2])) if edit.site.path else at
            for at, edit in enumerate(self.edits)
        )
        return [*of_edits, *self.settings]

    def edits_in(self, changes: Iterable[int]) -> list[Edit]:
        return [self.edits[at] for at in changes if at < len(self.edits)]

    def settings_in(self, changes: Iterable[int]) -> list[Changed]:
        return [self.settings[at - len(self.edits)] for at in changes if at >= len(self.edits)]

    def sites_of(self, changes: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(str(edit.site) for edit in self.edits_in(changes)))

    def arm(self, onto: int, moved: Moved, word: str = "trial") -> Arm | None:
        """Side `onto`, with these as the other side has them. None if that would not parse."""
        edits, settings = self.edits_in(sorted(moved)), self.settings_in(sorted(moved))
        files = mixed(edits, onto)
        sound = {edit.path for edit in edits if all(edit.sides[s].file.tree for s in (A, B))}
        if any(File(path, files[path]).tree is None for path in sound):
            return None
        return replace(
            with_settings(self.arms[onto], self.arms[1 - onto], settings),
            name=f"{self.arms[onto].name}-{word}-{digest(files, settings)[:8]}",
            edits=store_edits(files, self._cache) if files else None,
        )
