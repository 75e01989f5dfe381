"""Lists the edits and settings in which two sides differ, and makes the arm for any mixture."""

from collections.abc import Hashable, Iterable
from functools import cached_property

from msgspec.structs import replace

from stepdiff.case import Arm, Setting
from stepdiff.measure.sources.overlays import store_edits
from stepdiff.records.answer import Changed
from stepdiff.records.digest import digest
from stepdiff.search.edits.applying import mixed
from stepdiff.search.edits.edits import edits_between
from stepdiff.search.edits.model import Edit
from stepdiff.search.edits.patches import undoing_patch
from stepdiff.search.edits.settings import settings_between, with_settings
from stepdiff.search.suspects.narrow import Moved
from stepdiff.search.trial_runner import TrialRunner


class Differences:
    """A change is an edit or a setting. Changes go by number, the edits first."""

    def __init__(self, runner: TrialRunner, setting: Setting, a: Arm, b: Arm) -> None:
        self.arms, self._cache = (a, b), runner.project.cache
        self.settings = list(settings_between(setting, a, b))
        # A pin is one change, whatever its files are.
        with_the_same_pins = replace(a, name=f"{a.name}-source", pins=b.pins)
        self._overlay = runner.overlay(b)
        self.trees = runner.overlay(with_the_same_pins).folder, self._overlay.folder
        self.edits = edits_between(*self.trees) if a.versions.keys() == b.versions.keys() else []
        self.all = frozenset(range(len(self.edits) + len(self.settings)))
        self.all_settings = self.all - frozenset(range(len(self.edits)))

    @cached_property
    def groups(self) -> list[Hashable]:
        """For each change, a key that those in one function share. Any other has its own."""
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

    def undoing_patch(self, changes: Iterable[int]) -> bytes:
        """Return the patch that undoes the edits among these, in their repository's own paths."""

        def in_repository(path: str) -> str:
            return file.path if (file := self._overlay.locate(path)) else path

        return undoing_patch(self.edits_in(sorted(changes)), in_repository)

    def arm(self, onto: int, moved: Moved, word: str = "trial") -> Arm:
        """Return side `onto` with these changes as the other side has them."""
        files, settings = mixed(self.edits_in(sorted(moved)), onto), self.settings_in(sorted(moved))
        return replace(
            with_settings(self.arms[onto], self.arms[1 - onto], settings),
            name=f"{self.arms[onto].name}-{word}-{digest(files, settings)[:8]}",
            edits=store_edits(files, self._cache) if files else None,
        )
