"""A case's written explanation: its claims, checked on the runs at hand, and what may be told."""

import inspect
import re
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Literal, cast

from msgspec import Struct

from stepdiff.analyze.evidence import Evidence, NotTested
from stepdiff.analyze.units import Change
from stepdiff.case.model import CLAIMS_FILE
from stepdiff.records.errors import InputError

EXPLANATION_FILE = "explanation.md"
_MARKER = re.compile(r"^<!--\s*claims:(.*?)-->[ \t]*$", re.MULTILINE)
_PART = re.compile(r"^<!--\s*part:\s*(.*?)\s*-->[ \t]*$", re.MULTILINE)
PARTS = ("why", "fix", "unknown", "more")  # where in the report a passage goes
LAST_FIGURES = 2  # that a claim read, which the report shows if it does not hold

State = Literal["holds", "no longer holds", "not tested"]
Predicate = Callable[[Evidence], bool]


class Check(Struct, frozen=True):
    runs: Evidence
    holds: bool
    last_read: list[tuple[str, object]]  # the claim's last calls, which decided it, with results


class _Recorder:
    """Stands in for an Evidence, and notes the figures that a claim asks it for."""

    def __init__(self, runs: Evidence) -> None:
        self._runs = runs
        self.read: list[tuple[str, object]] = []

    def __getattr__(self, name: str) -> object:
        member = getattr(self._runs, name)
        if not inspect.ismethod(member):
            return member

        def noting(*args: object, **named: object) -> object:
            result = member(*args, **named)
            # Any other text, such as an error message, could name a path.
            if isinstance(result, float | int | Change) or name in ("version", "status"):
                given = [*map(repr, args), *(f"{key}={value!r}" for key, value in named.items())]
                self.read.append((f"{name}({', '.join(given)})", result))
            return result

        return noting


class Claim(Struct, frozen=True):
    name: str
    statement: str
    checks: list[Check]  # one for each set of runs that could test it, the most faithful first
    why_not_tested: str = ""

    @property
    def state(self) -> State:
        if not self.checks:
            return "not tested"
        return "holds" if self.checks[0].holds else "no longer holds"

    @property
    def dissent(self) -> list[Evidence]:
        """The sets that say otherwise than the one that decides."""
        return [check.runs for check in self.checks if check.holds != self.checks[0].holds]


class Passage(Struct, frozen=True):
    template: str
    line: int
    claims: list[Claim]
    part: str

    @property
    def supported(self) -> bool:
        return all(claim.state == "holds" for claim in self.claims)

    def sources(self, evidence: Sequence[Evidence]) -> list[Evidence]:
        """Return the sets that its figures may come from. Those that decided its claims come
        first, and those that contradict one are left out."""
        checks = [check for claim in self.claims for check in claim.checks]
        against = [check.runs for check in checks if not check.holds]
        deciding = [claim.checks[0].runs for claim in self.claims if claim.checks]
        allowed = [runs for runs in evidence if runs not in against]
        return sorted(allowed, key=lambda runs: runs not in deciding)


class Explanation(Struct, frozen=True):
    path: Path
    claims: list[Claim]
    passages: list[Passage]  # the first is the answer, on which all the others depend

    @property
    def has_an_answer(self) -> bool:
        """Whether every claim of the first passage holds."""
        return bool(self.passages) and self.passages[0].supported


def check_explanation(folder: Path, evidence: Sequence[Evidence]) -> Explanation:
    source = folder / CLAIMS_FILE
    claims = {
        name: _check(source, name, predicate, evidence)
        for name, predicate in _predicates(source).items()
    }
    path = folder / EXPLANATION_FILE
    return Explanation(path, list(claims.values()), _passages(path, claims))


def _predicates(path: Path) -> dict[str, Predicate]:
    if not path.is_file():
        return {}
    module = ModuleType("claims")
    module.__file__ = str(path)
    try:
        # Compiled afresh: a cached .pyc can outlive an edit made within the same second.
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        raise _mistake(path, error) from error
    return {
        name: value
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == "claims" and name[0] != "_"
    }


def _check(path: Path, name: str, predicate: Predicate, evidence: Sequence[Evidence]) -> Claim:
    checks, obstacles = [], []
    for runs in evidence:
        try:
            recorder = _Recorder(runs.as_written())
            holds = predicate(cast(Evidence, recorder))
            if holds not in (True, False):
                raise TypeError(f"{name} returned {holds!r}, not True or False")
            checks.append(Check(runs, bool(holds), recorder.read[-LAST_FIGURES:]))
        except NotTested as obstacle:
            obstacles.append(obstacle)
        except Exception as error:
            raise _mistake(path, error) from error
    # That a world is not valid for a figure says least about why no world could test the claim.
    obstacles.sort(key=lambda obstacle: obstacle.wrong_world)
    why = "" if checks else str(obstacles[0]) if obstacles else "there are no runs"
    statement = " ".join((inspect.getdoc(predicate) or name.replace("_", " ")).split())
    return Claim(name, statement, checks, why)


def _mistake(path: Path, error: Exception) -> InputError:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    place = f"{path}, line {lines[-1]}" if lines else path
    return InputError(f"{place}: {type(error).__name__}: {error}")


def _passages(path: Path, claims: dict[str, Claim]) -> list[Passage]:
    if not path.is_file():
        return []
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise InputError(f"{path}: not UTF-8 text") from error
    markers = list(_MARKER.finditer(text))
    if text[: markers[0].start() if markers else None].strip():
        raise InputError(f"{path}: open each passage with a line `<!-- claims: NAME, ... -->`")
    passages: list[Passage] = []
    ends = [marker.start() for marker in markers[1:]]
    for marker, end in zip(markers, [*ends, len(text)], strict=False):
        line = text.count("\n", 0, marker.start()) + 1
        names = [name for name in re.findall(r"[^\s,]+", marker[1]) if name != "none"]
        if unknown := [name for name in names if name not in claims]:
            allowed = ", ".join([*claims, "none"])
            raise InputError(f"{path}, line {line}: no claim {unknown[0]}; allowed: {allowed}")
        if not names and not passages:
            raise InputError(f"{path}, line {line}: the first passage, the answer, needs a claim")
        part = [PARTS[0], *_PART.findall(text, 0, marker.start())][-1]
        if part not in PARTS:
            raise InputError(
                f"{path}, before line {line}: no part {part}; allowed: {', '.join(PARTS)}"
            )
        template = _PART.sub("", text[marker.end() : end])
        passages.append(Passage(template, line, [claims[name] for name in names], part))
    return passages
