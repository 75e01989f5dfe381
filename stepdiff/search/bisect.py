"""Finds the version at which peak memory, step time, the numbers or the status change."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from stepdiff.analyze.comparison import Comparison
from stepdiff.case import Arm, Case, Project, Request
from stepdiff.case.versions import is_release, public_name
from stepdiff.measure.cluster.membership import refuse_several_nodes
from stepdiff.measure.launching.reaper import Nursery
from stepdiff.measure.progress import say
from stepdiff.measure.sources.git_and_uv import ToolError
from stepdiff.measure.sources.history import History, Revision, release_line
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.bisection import Bisection, Measure, Trial
from stepdiff.records.digest import digest
from stepdiff.records.errors import InputError
from stepdiff.records.questions import NEEDS
from stepdiff.records.secrets import holds_secret, learn
from stepdiff.records.stored import save_record
from stepdiff.search.commits.blame import blame
from stepdiff.search.commits.source_diff import source_change
from stepdiff.search.commits.trials import TRIALS
from stepdiff.search.commits.walk import boundary_in
from stepdiff.search.trial_runner import TrialRunner

MOST_OF_THE_GAP = 0.75


class Search(Struct, frozen=True, kw_only=True):
    good: str
    bad: str
    on: Measure
    arm: str = ""  # the candidate
    setting: str = ""  # the world's usual one
    commits: bool = False  # even if both ends are releases
    max_rounds: int = 10


class Found(Struct, frozen=True):
    bisection: Bisection
    record: Path
    diff: str  # upstream's source, and so no part of the record


@Nursery.kept()
def bisect_case(
    project: Project, case: Case, search: Search, request: Request, data: Path
) -> Found:
    refuse_several_nodes("bisect")
    learn(search)
    arm = _arm(case, search.arm)
    by_release = is_release(search.good) and is_release(search.bad) and not search.commits
    history = None if by_release else History(MEGATRON, search.good, search.bad, project.cache)
    try:
        line = history.line() if history else release_line(MEGATRON, search.good, search.bad)
    except ToolError as error:
        ends = " to ".join(map(public_name, (search.good, search.bad)))
        raise InputError(f"cannot list the versions from {ends}: {error}") from error
    if len(line.points) < 2:
        raise InputError("nothing to bisect: --good and --bad are the same version")
    versions = TrialRunner(project, case, arm, request, search.setting, data)
    job = versions.settle_on(search.on, line.points[0])
    say(f"bisecting {len(line.points)} versions in the {job.world.name} world ({job.setting.name})")

    trials = TRIALS[search.on](versions, line.points[0], line.points[-1], search.max_rounds)
    before, *between, after = boundary_in(line, history, trials.side_of)

    found = blame(_across(versions, search, before, after, case.rounds), search.on)
    source = source_change(versions.overlay(before), versions.overlay(after), found.sites)
    is_withheld = holds_secret(source.diff)
    made = list(trials.made.values())
    bisection = Bisection(
        case=case.name,
        arm=arm.name,
        on=search.on,
        walk="releases" if by_release else "commits",
        good=public_name(search.good),
        bad=public_name(search.bad),
        versions=len(line.points),
        before=trials.made[before],
        after=trials.made[after],
        between=[point.version for point in between],
        change=found.change,
        interval=found.interval,
        ledger=list(found.ledger),
        numbers=list(found.numbers),
        blamed=next(iter(found.sites), ""),
        edited=source.edited,
        changed_files=source.files,
        warnings=[
            *_caveats(made, trials.made[before], trials.made[after]),
            *found.warnings,
            *(_other_faults(versions, line.points, before, after) if found.numbers else ()),
            *source.warnings,
            *["The change to the source holds a secret, so it is not shown."] * is_withheld,
        ],
        trials=made,
        runs=sorted(versions.used),
        setting=job.setting.name,
        world=job.world,
        hardware=job.machine.used_by(job.world),
        date=max(stored.run.date for stored in versions.used.values()),
    )
    record = versions.folder / _record_name(bisection)
    try:
        save_record(bisection, record)
    except OSError as error:
        raise InputError(f"{record}: {error.strerror}. The runs are kept; rerun.") from error
    return Found(bisection, record, "" if is_withheld else source.diff)


def _arm(case: Case, name: str) -> Arm:
    if name and name not in case.arms:
        raise InputError(f"{case.name} has no arm {name}; allowed: {', '.join(case.arms)}")
    return case.arms[name] if name else case.candidate


def _across(
    versions: TrialRunner, search: Search, before: Revision, after: Revision, rounds: int
) -> Comparison:
    """The search compared each with the good end. Now they are set against each other."""
    needs = NEEDS[search.on]
    rounds = min(max(rounds, 3), search.max_rounds) if needs.in_rounds else 0
    return versions.compare(before, after, needs.ledger, rounds=rounds)


def _other_faults(
    versions: TrialRunner, line: list[Revision], before: Revision, after: Revision
) -> Iterator[str]:
    """The first version to differ from the good end need not have all of the bad end's faults."""
    good, bad = line[0], line[-1]
    ends, *sides = (
        versions.compare(good, point, "fingerprints").accuracy for point in (bad, before, after)
    )
    here = next(side for side in sides if side.answer == "differs")
    a, b = ends.first_difference, here.first_difference
    if (a and (a.phase, a.place.call.module)) != (b and (b.phase, b.place.call.module)):
        yield (
            f"The ends first differ in another place than this. {next(ends.verdict())} For that,"
            f" bisect again with {here.b.name} as the good end."
        )


def _caveats(trials: list[Trial], before: Trial, after: Trial) -> list[str]:
    caveats = []
    if unsure := [trial.version.name for trial in trials if trial.unsure]:
        caveats.append(f"The rounds ran out before the timing was sure for {', '.join(unsure)}.")
    gap = trials[1].change
    if gap and not trials[1].numbers and before.change is not None and after.change is not None:
        share = abs((after.change - before.change) / gap)
        if share < MOST_OF_THE_GAP:
            caveats.append(
                f"This boundary holds only {share:.0%} of the difference between the ends."
                " For the rest, bisect again on each side of it."
            )
    return caveats


def _record_name(found: Bisection) -> str:
    """The same question, asked again on the same machine, replaces its answer."""
    asked = [found.arm, found.good, found.bad, found.setting, found.world, found.hardware]
    words = re.sub(r"[^\w.]+", "-", f"{found.on} {found.walk} {found.good[-20:]} {found.bad[-20:]}")
    return f"{words}-{digest(asked)[:6]}.json"
