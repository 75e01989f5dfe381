"""Where to look first. Each clue has a share of the suspicion, which it spreads over the changes
that it points at. A wrong clue costs trials, and never the answer."""

import ast
import keyword
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from stepdiff.records.run import StoredRun
from stepdiff.records.site import Site
from stepdiff.search.commits.source_diff import functions_named
from stepdiff.search.edits.dependencies import Ties
from stepdiff.search.edits.differences import Differences
from stepdiff.search.edits.edits import A, B, Edit
from stepdiff.search.edits.statements import Definition, Import, parameters
from stepdiff.search.suspects.coverage import Coverage, turned_tests, words_in
from stepdiff.search.suspects.narrow import Crash, Moved

Spread = Mapping[int, float]

_OF_ALL_THAT_RAN, _OF_PROVIDERS, _OF_THE_REST = 0.2, 0.01, 0.002
_OF_THE_PLACES, _OF_THEIR_CALLERS, _OF_THEIR_WORDS = 0.25, 0.15, 0.15
_OF_THE_NAMES, _OF_TURNED_TESTS, _OF_THE_SETTINGS = 0.25, 0.2, 0.5
_OF_THE_HOLDERS = 0.6
_IN_THE_COMMIT = 1000  # times as likely
_SHORT_LINES = 8
_MOST_PARTNERS = 12
_MOST_OF_A_KIND = 6  # edits that bring or remove a word, for it to relate them
_RAISED_IN = 3  # frames, from the innermost
_QUOTED = re.compile(r"'([\w.]+)'|([\w.]+)\(\)")


class Clues(NamedTuple):
    places: Mapping[str, float] = {}  # the sites where the difference shows, by its share there
    callers: Mapping[str, float] = {}
    names: Collection[str] = ()  # of settings that differ; an error's words
    holders: Mapping[str, float] = {}  # the attributes that hold more, by their share of the gap


class Guide:
    def __init__(self, differences: Differences, runs: Sequence[StoredRun | None]) -> None:
        """`runs` are the two sides', with their lines."""
        self._differences, self._edits = differences, differences.edits
        self._coverage = list(map(Coverage, differences.trees, runs))
        self.ties = Ties(self._edits, self._coverage)
        self.reached = {at for at, edit in enumerate(self._edits) if self._ran(edit)}
        self._active = {at for at in self.reached if not self._only_provides(at)}
        self._at_site: dict[str, set[int]] = defaultdict(set)
        self._with_word: dict[str, set[int]] = defaultdict(set)
        for at in sorted(self._active):
            self._at_site[self._edits[at].site].add(at)
            for word in _words_of(self._edits[at]):
                self._with_word[word].add(at)

    def weights(self, clues: Clues, commit: Collection[int] = ()) -> list[float]:
        edits = set(range(len(self._edits)))
        inside = self._in(clues.places)
        nearby: Counter[str] = Counter()
        for site, share in (*clues.places.items(), *clues.callers.items()):
            nearby.update(dict.fromkeys(self._words_at(Site(site)), share))
        by_word = {at: n for at, n in self._with(nearby).items() if at not in inside}
        spreads: list[tuple[float, Spread]] = [
            (_OF_ALL_THAT_RAN, self._in(dict.fromkeys(self._at_site, 1))),
            (_OF_PROVIDERS, dict.fromkeys(self.reached - self._active, 1)),
            (_OF_THE_REST, dict.fromkeys(edits - self.reached, 1)),
            (_OF_THE_PLACES, inside),
            (_OF_THEIR_CALLERS, self._in(clues.callers)),
            (_OF_THEIR_WORDS, by_word),
            (_OF_THE_NAMES, self._with(dict.fromkeys(words_in(clues.names), 1))),
            (_OF_THE_HOLDERS, self._with(clues.holders)),
            (_OF_TURNED_TESTS, self._by_turned_tests),
            (_OF_THE_SETTINGS, dict.fromkeys(self._differences.all_settings, 1)),
        ]
        weights = [0.0] * len(self._differences.all)
        for share, spread in spreads:
            whole = max(sum(spread.values()), 1)  # a faint clue keeps part of its share back
            for at, part in spread.items():
                weights[at] += share * part / whole
        return [
            round(w * (_IN_THE_COMMIT if at in commit else 1), 12) for at, w in enumerate(weights)
        ]

    def crash(self, moved: Moved, error: str, frames: Sequence[str]) -> Crash:
        """`frames` are sites, the innermost first."""
        quoted = {
            name.rpartition(".")[2] for both in _QUOTED.findall(error) for name in both if name
        }
        sites = [site.removesuffix(":<module>") for site in frames[:_RAISED_IN]]
        there = [{at for at in self.reached if self._edits[at].site == site} for site in sites]
        near = set().union(*there)
        naming = [
            {at for at in self.reached if name in self._all_words[at]} for name in sorted(quoted)
        ]
        named = set().union(*(ats for ats in naming if len(ats) <= _MOST_PARTNERS))
        anywhere = set().union(*naming)
        settings = self._differences.all_settings
        said = {at for at in settings if self._is_named(at, error)}
        offenders = (anywhere & near, named, said, *there, settings)
        partners = ((anywhere & near) | named, said, *there, settings)
        return Crash(
            next((moved & ats for ats in offenders if moved & ats), frozenset()),
            next((frozenset(ats - moved) for ats in partners if ats - moved), frozenset()),
        )

    def relatives(self, changes: Moved) -> Moved:
        """Other edits that bring or remove a rare word that these do, as the parts of a renaming
        or a move would."""
        own = set().union(*(_turned_words(edit) for edit in self._differences.edits_in(changes)))
        sharing = ({at for at, words in self._turned.items() if word in words} for word in own)
        return frozenset().union(*(ats for ats in sharing if len(ats) <= _MOST_OF_A_KIND)) - changes

    @cached_property
    def _turned(self) -> dict[int, set[str]]:
        return {at: _turned_words(self._edits[at]) for at in self.reached}

    def words_of(self, changes: Moved) -> set[str]:
        settings = (setting.name for setting in self._differences.settings_in(changes))
        edits = self._differences.edits_in(changes)
        return words_in(settings).union(*(_words_of(edit, whole=True) for edit in edits))

    def _is_named(self, at: int, error: str) -> bool:
        (setting,) = self._differences.settings_in([at])
        return setting.name.lstrip("-").replace("-", "_") in words_in([error])

    @cached_property
    def _all_words(self) -> dict[int, set[str]]:
        return {at: _words_of(self._edits[at], whole=True) for at in self.reached}

    @cached_property
    def _by_turned_tests(self) -> Spread:
        return self._with(dict.fromkeys(words_in(turned_tests(*self._coverage)), 1))

    def _in(self, sites: Mapping[str, float]) -> Spread:
        own = {site: self._at_site.get(site, ()) for site in sites}
        return {at: share / len(own[site]) for site, share in sites.items() for at in own[site]}

    def _with(self, words: Mapping[str, float]) -> Spread:
        """A word that many edits have says little."""
        spread: dict[int, float] = defaultdict(float)
        for word, share in sorted(words.items()):
            for at in self._with_word.get(word, ()):
                spread[at] += share / len(self._with_word[word]) ** 1.5
        return spread

    def _words_at(self, site: Site) -> set[str]:
        """On the lines of this function that ran in the candidate."""
        coverage = self._coverage[B]
        with suppress(SyntaxError, ValueError, RecursionError):
            found = functions_named(coverage.overlay / site.path, site.function).values()
            numbered = (pair for first, lines in found for pair in enumerate(lines, first))
            return words_in(line for n, line in numbered if coverage.reached(site.path, n, n))
        return set()

    def _ran(self, edit: Edit) -> bool:
        if not edit.is_signature:
            return any(map(Coverage.ran, self._coverage, edit.sides))
        return any(
            coverage.reached(edit.path, side.end + 1, side.within[-1].end_lineno or 0)
            for coverage, side in zip(self._coverage, edit.sides, strict=True)
        )

    def _only_provides(self, at: int) -> bool:
        """Whether it does nothing but through other edits, which can be undone in its place."""
        edit = self._edits[at]
        old, new = (side.nodes for side in edit.sides)
        if edit.is_signature:
            return _same_but_for_parameters(old, new)
        if edit.is_whole_file:
            return edit.path.endswith(".py")
        if bool(old) == bool(new):
            return False
        nodes, is_used = old or new, at in self.ties.providers
        if isinstance(first := nodes[0], Definition):  # one that no edit calls may override
            coverage = self._coverage[B if new else A]
            return is_used or not any(coverage.ran_node(edit.path, s) for s in first.body)
        calls = any(isinstance(node, ast.Call) for top in nodes for node in ast.walk(top))
        return is_used and (isinstance(first, Import) or not (calls and edit.site.path))


def made_by(edits: Sequence[Edit], step: Sequence[Edit]) -> Moved:
    """Those of the whole difference that one step of its history wrote a line of. If all its lines
    were rewritten since, those in the same places."""
    written = {line for edit in step for line in _changed_lines(edit)}
    sites = {edit.site for edit in step}
    by_line = (at for at, edit in enumerate(edits) if written & _changed_lines(edit))
    return frozenset(by_line) or frozenset(at for at, e in enumerate(edits) if e.site in sites)


def _changed_lines(edit: Edit) -> set[tuple[str, bytes]]:
    old, new = ({line.strip() for line in side.lines} for side in edit.sides)
    return {(edit.site, line) for line in old ^ new if words_in([line])}


def _turned_words(edit: Edit) -> set[str]:
    old, new = (words_in(line.partition(b"#")[0] for line in side.lines) for side in edit.sides)
    return set() if edit.is_whole_file else (old ^ new) - {*keyword.kwlist, "self"}


def _words_of(edit: Edit, whole: bool = False) -> set[str]:
    """With its function's name, as whoever calls that may get another answer."""
    old, new = ({line.partition(b"#")[0].strip() for line in side.lines} for side in edit.sides)
    is_short = len(old | new) <= _SHORT_LINES and not edit.is_signature
    if edit.is_whole_file:
        return words_in([edit.path.rpartition("/")[2]])
    is_definition = any(isinstance(n, Definition) for side in edit.sides for n in side.nodes)
    lines = () if is_definition else old | new if is_short or whole else old ^ new
    own = edit.scope[-2:] if edit.site.function == "__init__" else edit.scope[-1:]
    return words_in(lines) | {node.name for node in own if edit.site.path or is_definition}


def _same_but_for_parameters(old: Sequence[ast.AST], new: Sequence[ast.AST]) -> bool:
    """And those that both have keep their defaults."""
    before, after = (
        {
            name: ast.dump(value) if value else ""
            for node in side
            for name, value in (parameters(node) if isinstance(node, ast.arguments) else ())
        }
        | {"@": str([ast.dump(node) for node in side if not isinstance(node, ast.arguments)])}
        for side in (old, new)
    )
    return all(after.get(name, value) == value for name, value in before.items())
