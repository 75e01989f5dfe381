"""What `stepdiff history` does: walks a range of versions, and stores every jump that it finds."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.analyze.time.question import STEP_TIME
from stepdiff.case import Case, Project, Request
from stepdiff.case.recipe import arm_args
from stepdiff.case.trees import as_written
from stepdiff.case.versions import is_release
from stepdiff.measure.cluster.membership import refuse_several_nodes
from stepdiff.measure.launching.fork_server import ForkServer
from stepdiff.measure.progress import say
from stepdiff.measure.sources.history import Revision
from stepdiff.records.answer import Measure
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.questions import NEEDS, QUANTITIES
from stepdiff.records.recordings.timeline import (
    HISTORY_FOLDER,
    Jump,
    Point,
    Timeline,
    load_timeline,
)
from stepdiff.records.secrets import learn
from stepdiff.records.stored import save_record, written_whole
from stepdiff.records.tree import Tree
from stepdiff.records.wording import counted
from stepdiff.search.commits.bisection import Bisection, arm_at
from stepdiff.search.edits.settings import settings_between
from stepdiff.search.history.measurements import Measurements, Moved
from stepdiff.search.history.walk import Walk
from stepdiff.search.trial_runner import TrialRunner

_ACCEPTED_FILE = "accepted.txt"  # beside the records
_NAMES_A_JUMP = re.compile(r"[0-9a-f]{7,64}|#\d+")
_MOST_SITES = 3


class Range(Struct, frozen=True, kw_only=True):
    """What `stepdiff history` is asked."""

    tree: Tree
    first: str
    last: str
    questions: tuple[str, ...] = ()  # all that repeat exactly
    arm: str = ""  # the candidate
    setting: str = ""  # the world's usual one
    spacing: int | None = None
    accept: tuple[str, ...] = ()  # commits, pull requests or releases


@ForkServer.kept()
def follow_history(
    project: Project, case: Case, asked: Range, request: Request, data: Path
) -> tuple[Timeline, Path]:
    """Return the history, and the path of its record. Runs that were made before are reused."""
    refuse_several_nodes("history")
    learn(asked)
    if asked.arm and asked.arm not in case.arms:
        raise InputError(f"{case.name} has no arm {asked.arm}; allowed: {', '.join(case.arms)}")
    arm = case.arms[asked.arm] if asked.arm else case.candidate
    line, changed, notes = _line_of(asked, project.cache)
    folder = data / case.name / HISTORY_FOLDER
    accepted = _accepted(folder / _ACCEPTED_FILE, asked.accept)

    # Every world measures memory, so any other question chooses the world.
    others = (name for name in get_args(Measure) if name in asked.questions and name != "memory")
    lead: Measure = next(others, "memory")
    first, last = arm_at(arm, line[0]), arm_at(arm, line[-1])
    runner = TrialRunner(project, case, request, data, lead, last, asked.setting, other_end=first)
    job, questions = runner.job, _questions(asked, runner)
    say(f"following {', '.join(questions)} in the {job.world.name} world ({job.setting.name})")
    recipe = [asked.tree.name, arm_args(job.setting, arm), job.setting.name, job.world]
    record = folder / f"{'-'.join(questions)}-{digest(recipe)[:8]}.json"
    earlier = {one.version for one in load_timeline(record).points} if record.is_file() else set()

    walk = Walk(line, changed, Measurements(runner, arm, questions))
    walk.run(asked.spacing, earlier)
    points = _points(walk)
    jumps = [_jump(walk, points, span, moved, asked) for span, moved in walk.jumps]
    timeline = Timeline(
        case=case.name,
        versions=len(line),
        relevant=len(walk.relevant),
        spacing=walk.spacing,
        least_effects=walk.measurements.least_effects,
        points=list(points.values()),
        jumps=[replace(jump, is_accepted=_is_among(jump, accepted)) for jump in jumps],
        fails_from=walk.fails_from.version if walk.fails_from else None,
        notes=[*notes, *_doubts(walk, questions)],
        setting=job.setting.name,
        world=job.world,
        hardware=job.machine.used_by(job.world),
        date=max(stored.run.date for stored in runner.used.values()),
    )
    try:
        save_record(timeline, record)
    except OSError as error:
        raise InputError(f"{record}: {error.strerror}. The runs are kept; rerun.") from error
    return timeline, record


def _line_of(asked: Range, cache: Path) -> tuple[list[Revision], list[set[str] | None], list[str]]:
    """Return the versions, oldest first, the paths that each step changes, and any notes."""
    tree, ends, notes = asked.tree, (asked.first, asked.last), []
    are_releases, walk = all(map(is_release, ends)), None
    if tree.url or not are_releases:
        try:
            walk = Bisection(tree, *ends, cache, by_commit=True)
        except InputError as error:
            if not are_releases:
                raise
            say(f"walking releases, since there are no commits to walk ({error})")
    walk = walk or Bisection(tree, *ends, cache, by_commit=False)
    line = walk.line.points[walk.line.oldest :]
    if len(line) < 2:
        raise InputError("nothing to follow: --to has to be a later version than --from")
    if walk.line.oldest:
        notes.append("--from lies on another branch, so this begins where that branched off.")
    return (
        line,
        walk.history.files_changed(line) if walk.history else [None] * (len(line) - 1),
        notes,
    )


def _questions(asked: Range, runner: TrialRunner) -> list[str]:
    world = runner.job.world
    if not asked.questions:
        exact = [name for name in QUANTITIES if NEEDS[name].is_counted and world.valid_for(name)]
        return [*exact, "collectives"]
    for name in (name for name in QUANTITIES if name in asked.questions and name != "accuracy"):
        if not world.valid_for(name):
            raise InputError(f"the {world.name} world cannot measure {name}; follow that by itself")
    if "status" in asked.questions and len(set(asked.questions)) > 1:
        raise InputError(
            "--on status stops at the versions that the others step over; give it alone"
        )
    return list(dict.fromkeys(asked.questions))


def _accepted(file: Path, new: Sequence[str]) -> set[str]:
    """Return the jumps that were accepted now or earlier, and remember the new ones."""
    for name in (name for name in new if not (_NAMES_A_JUMP.fullmatch(name) or is_release(name))):
        raise InputError(
            f"--accept {name}: give a commit's hash, a release, or a number such as #123"
        )
    try:
        names = {*file.read_text(errors="replace").split(), *new} if file.is_file() else set(new)
        if new:
            with written_whole(file) as unfinished:
                unfinished.write_text("".join(f"{name}\n" for name in sorted(names)))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    return names


def _is_among(jump: Jump, names: set[str]) -> bool:
    commits = [version.commit for version in (*jump.between, jump.after)]
    is_named = any(commit.startswith(name) for commit in commits for name in names)
    return is_named or not names.isdisjoint([jump.pull_request, jump.after.name])


def _points(walk: Walk) -> dict[Revision, Point]:
    """Return the measured points. Times count only within a round, so their ratios are chained."""
    measurements = walk.measurements
    points = {one: measurements.points[one] for one in walk.line if one in measurements.points}
    step_ms = None
    for a, b in pairwise(walk.started):
        if timed := measurements.timed(a, b):
            step_ms = step_ms or timed.a
            points[a] = replace(points[a], values=points[a].values | {STEP_TIME: step_ms})
            step_ms *= 1 + timed.change
        if step_ms:  # versions that ran the same code were not timed against each other
            points[b] = replace(points[b], values=points[b].values | {STEP_TIME: step_ms})
    return points


def _jump(
    walk: Walk,
    points: dict[Revision, Point],
    span: list[Revision],
    moved: dict[str, Moved],
    asked: Range,
) -> Jump:
    before, *between, after = span
    key, (on, metric) = next(iter(moved.items()))
    then, now = points[before].values, points[walk.started[-1]].values
    return Jump(
        before=before.version,
        after=after.version,
        between=[revision.version for revision in between],
        on=on,
        changes={name: one.metric.change for name, one in moved.items()},
        sites=walk.measurements.question(on, before, after).sites_behind(key, metric.change)[
            :_MOST_SITES
        ],
        undone=[
            name
            for name, one in moved.items()
            if one.metric.is_worse and name in then and name in now
            if now[name] <= then[name] * (1 + one.metric.least_effect)
        ],
        command=_command(walk.measurements.runner, asked, on, before, after),
    )


def _command(runner: TrialRunner, asked: Range, on: str, *ends: Revision) -> str:
    """Return the command for one jump. Only `bisect` runs the same arm on both sides of a case."""
    case, job = runner.case, runner.job
    a, b = (replace(arm, versions={}) for arm in (case.baseline, case.candidate))
    has_one_arm = not (
        asked.arm or any(settings_between(job.setting, a, b)) or a.patches != b.patches
    )
    name = "check" if on == "collectives" else "explain" if has_one_arm else "bisect"
    words = ["stepdiff", name]
    for flag, revision in zip(("--baseline", "--candidate"), ends, strict=True):
        words += [flag, _as_typed(revision)]
    words += ["--on", on if on in NEEDS else "memory", "--world", job.world.name]
    words += ["--setting", asked.setting] if asked.setting else []
    words += ["--arm", asked.arm] if asked.arm and name == "bisect" else []
    target = list(case.command or [case.name])
    return shlex.join([*words, "--", *target] if target[1:] else [*words[:2], *target, *words[2:]])


def _as_typed(revision: Revision) -> str:
    version = as_written(revision.tree, revision.requested)
    if revision.version.commit:
        version = version.replace(revision.version.commit, revision.version.name)
    if version.startswith("/"):
        place, at, ref = version.rpartition("@") if revision.version.commit else (version, "", "")
        relative = os.path.relpath(place)
        return (relative if relative.startswith(".") else f"./{relative}") + at + ref
    return version


def _doubts(walk: Walk, questions: list[str]) -> Iterator[str]:
    measurements = walk.measurements
    for key in sorted(measurements.unsteady):
        yield f"Runs of the same code differ in {key}, so that was not followed any further."
    if not measurements.least_effects and walk.relevant:
        yield f"The runs show no {' or '.join(questions)}."
    if unsure := sum(measurements.is_unsure(*pair) for pair in pairwise(walk.started)):
        yield f"{counted(unsure, 'range')} could not be told from noise or rounding."
