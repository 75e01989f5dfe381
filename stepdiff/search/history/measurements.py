"""Measures the versions of a history, and tells which metrics differ between two of them."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.metric import Metric, relative_change
from stepdiff.analyze.question import Question
from stepdiff.analyze.sides.side import side_of_runs
from stepdiff.case import Arm
from stepdiff.measure.progress import say
from stepdiff.measure.sources.history import Revision
from stepdiff.measure.sources.lines import lines_run
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.questions import NEEDS, Needs
from stepdiff.records.recordings.timeline import Point
from stepdiff.records.run import Status, StoredRun
from stepdiff.search.commits.bisection import arm_at
from stepdiff.search.judges.judge import Judge, exact_judge
from stepdiff.search.judges.time import clock_judge, timed_until_decided
from stepdiff.search.trial_runner import RAN_ITS_CODE, TrialRunner, noting_lines, status_in_search
from stepdiff.search.upgrade.adapting import RefusalReader, adapted
from stepdiff.search.upgrade.refusals import Refused

_MOST_ROUNDS = 10  # of one timing


class Moved(NamedTuple):
    on: str  # the question
    metric: Metric


def needs_of(question: str) -> Needs:
    return NEEDS.get(question, NEEDS["memory"])  # every snapshot's run counts its collectives


def is_paired(question: str) -> bool:
    """Return whether a question's metrics exist only between two versions, as time's do."""
    return needs_of(question).in_rounds or bool(needs_of(question).floor)


class Measurements:
    """One arm, run at any versions. A refused flag is changed where the source shows that safe."""

    def __init__(self, runner: TrialRunner, arm: Arm, questions: Sequence[str]) -> None:
        self.runner, self._arm, self._questions = runner, arm, questions
        self._purposes = list(dict.fromkeys(needs_of(name).ledger for name in questions))
        self._reader = RefusalReader.of(runner)
        self._refused: dict[str, Refused] = {}  # by flag, from any version
        self.arms: dict[Revision, Arm] = {}
        self.points: dict[Revision, Point] = {}
        self.unsteady: set[str] = set()  # the metrics that equal code has shown to differ in
        self.least_effects: dict[str, float] = {}
        self._unread: list[Revision] = []  # those that failed, for a reason that is not yet known
        self._files: dict[Revision, set[str]] = {}
        self._amounts: dict[str, dict[str, Moved]] = {}  # by the name of the arm
        self._pairs: dict[tuple[str, ...], Question] = {}  # by the question and those names

    def has_started(self, revision: Revision) -> bool:
        allowed = RAN_ITS_CODE if "status" in self._questions else (Status.OK,)
        return revision in self.points and self.points[revision].status in allowed

    def measure(self, revisions: Sequence[Revision]) -> list[bool]:
        """Return whether each version can be judged. New ones are run together."""
        new = [one for one in revisions if one not in self.points and self._is_available(one)]
        while new:
            self._run(new)
            self._unread += [one for one in new if not self.has_started(one)]
            new = []
            if any(map(self.has_started, self.points)):  # a refusal is read against one that starts
                new, self._unread = list(filter(self._learns_from, self._unread)), []
        return list(map(self.has_started, revisions))

    def runs_of(self, arm: Arm) -> list[StoredRun]:
        return [self.runner.once([noting_lines(arm)], purpose)[0] for purpose in self._purposes]

    def metrics(self, a: Revision, b: Revision, again: bool = False) -> dict[str, Moved]:
        """Return each metric from one version to another; with `again`, from further runs."""
        old, new = (_again(self.arms[one]) if again else self.arms[one] for one in (a, b))
        found = self._between(old, new)
        for on in filter(is_paired, self._questions):
            found |= _by_key(self._paired(on, old, new))
        self.least_effects |= {key: one.metric.least_effect for key, one in found.items()}
        return {key: one for key, one in found.items() if key not in self.unsteady}

    def moved(self, a: Revision, b: Revision) -> dict[str, Moved]:
        return _those_that_moved(self.metrics(a, b))

    def timed(self, a: Revision, b: Revision) -> Metric | None:
        """Return the change in step time, if the two versions were timed against each other."""
        asked = self._pairs.get(("time", self.arms[a].name, self.arms[b].name))
        return next(iter(asked.followed), None) if asked else None

    def is_unsure(self, a: Revision, b: Revision) -> bool:
        asked = (
            self._pairs.get((on, self.arms[a].name, self.arms[b].name)) for on in self._questions
        )
        return any(question and question.direction in (None, "unsure") for question in asked)

    def note_equal_code(self, a: Revision, b: Revision) -> None:
        """Stop following an amount in which two versions that ran the same code differ."""
        self.unsteady |= _those_that_moved(self._between(self.arms[a], self.arms[b])).keys()

    def files_run(self, revision: Revision) -> set[str]:
        """Return the tree's Python files that a version ran, by their paths in its repository."""
        if revision not in self._files and (arm := self.arms.get(revision)):
            paths = {path for stored in self.runs_of(arm) for path in lines_run(stored)}
            files = filter(None, map(self.runner.overlay(noting_lines(arm)).locate, paths))
            self._files[revision] = {file.path for file in files if file.tree == revision.tree}
        return self._files.get(revision, set())

    def confirmed(self, a: Revision, b: Revision) -> dict[str, Moved]:
        """Return the metrics that move in the same way when both versions are run once more."""
        arms = self.arms[a], self.arms[b]
        for purpose in self._purposes:
            self.runner.once([noting_lines(_again(arm)) for arm in arms], purpose)
        for arm in arms:
            self.unsteady |= _those_that_moved(self._between(arm, _again(arm))).keys()
        again = {key: one.metric.direction for key, one in self.metrics(a, b, True).items()}
        return {
            k: one for k, one in self.moved(a, b).items() if again.get(k) == one.metric.direction
        }

    def question(self, on: str, a: Revision, b: Revision) -> Question:
        """Return a question as asked of two versions, with its ledger."""
        arms = self.arms[a], self.arms[b]
        if is_paired(on):
            return self._paired(on, *arms)
        old, new = (side_of_runs(arm.title, self.runs_of(arm)) for arm in arms)
        return Comparison(old, new).ask(on)

    def _is_available(self, revision: Revision) -> bool:
        try:
            self.runner.overlay(arm_at(self._arm, revision))
        except InputError as error:
            say(str(error))  # it may name this machine's paths, so it is not recorded
            self.points[revision] = Point(revision.version, Status.NOT_AVAILABLE)
        return revision not in self.points

    def _run(self, revisions: Sequence[Revision]) -> None:
        changes = {}
        for revision in revisions:
            arm = arm_at(self._arm, revision)
            program = self._reader.program(arm) if self._refused else None
            known = (self._refused[flag] for flag in sorted(self._refused))
            own = [one.refusal for one in known if program and not one.is_taken_by(program)]
            changes[revision] = [f"{one.flag} {one.change}" for one in own]
            name = f"{arm.name}-{digest(changes[revision])[:6]}" if own else arm.name
            self.arms[revision] = replace(adapted(arm, own), name=name)
        for purpose in self._purposes:
            self.runner.once([noting_lines(self.arms[one]) for one in revisions], purpose)
        for revision in revisions:
            arm = self.arms[revision]
            run = min((stored.run for stored in self.runs_of(arm)), key=lambda run: run.ok)
            values = {key: one.metric.a for key, one in self._exact(arm).items()}
            status = status_in_search(run)
            self.points[revision] = Point(
                revision.version, status, run.error, values, changes[revision]
            )

    def _learns_from(self, failed: Revision) -> bool:
        """Note the flags that a version refuses, and return whether it is worth another run."""
        arm, done = self.arms[failed], self.points[failed].adapted
        runs = [stored for stored in self.runs_of(arm) if not stored.run.ok]
        started = sorted(filter(self.has_started, self.points), key=lambda one: one.version.date)
        for other in dict.fromkeys([*started[:1], *started[-1:]]) if runs else ():
            found = self._reader.refused(runs[0], arm, self.arms[other])
            if found and all(one.refusal.is_safe for one in found):
                self._refused = {one.refusal.flag: one for one in found} | self._refused
                program = self._reader.program(arm)
                wanted = [one for one in self._refused.values() if not one.is_taken_by(program)]
                return len(wanted) > len(done)
        return False

    def _between(self, old: Arm, new: Arm) -> dict[str, Moved]:
        before, after = self._exact(old), self._exact(new)
        return {
            key: Moved(on, replace(metric, b=b, change=relative_change(metric.a, b)))
            for key, (on, metric) in before.items()
            if key in after
            for b in [after[key].metric.a]
        }

    def _exact(self, arm: Arm) -> dict[str, Moved]:
        """Return a version's amounts, which are those of its runs set against themselves."""
        if arm.name not in self._amounts:
            side = side_of_runs(arm.title, self.runs_of(arm))
            asked = (Comparison(side, side).ask(on) for on in self._questions if not is_paired(on))
            self._amounts[arm.name] = {k: one for q in asked for k, one in _by_key(q).items()}
        return self._amounts[arm.name]

    def _paired(self, on: str, old: Arm, new: Arm) -> Question:
        runner, arms = self.runner, (old, new)
        if (key := (on, old.name, new.name)) not in self._pairs:
            if on == "time":
                profiles = runner.once(list(map(noting_lines, arms)), needs_of(on).ledger)
                timed = timed_until_decided(runner, arms, _MOST_ROUNDS)
                judge: Judge = clock_judge(runner, arms, timed, profiles)
            else:
                judge = exact_judge(runner, "accuracy", arms, with_lines=True)
            self._pairs[key] = judge.sides.ask(on)
        return self._pairs[key]


def _again(arm: Arm) -> Arm:
    return replace(arm, name=f"{arm.name}-again")


def _by_key(question: Question) -> dict[str, Moved]:
    return {metric.key: Moved(question.name, metric) for metric in question.followed}


def _those_that_moved(metrics: dict[str, Moved]) -> dict[str, Moved]:
    return {key: one for key, one in metrics.items() if one.metric.direction in ("up", "down")}
