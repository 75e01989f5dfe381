"""The whole search: finds the edit or the setting behind a loss or a gain, and proves it."""

import dataclasses
import gc
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.analyze.memory.question import LEAK
from stepdiff.case import Arm, Case, Project, Request
from stepdiff.case.recipe import arm_versions, sides_digest
from stepdiff.measure.cluster.membership import refuse_several_nodes
from stepdiff.measure.jobs import SNAPSHOT_STEPS
from stepdiff.measure.launching.fork_server import ForkServer
from stepdiff.measure.progress import say
from stepdiff.records.answer import Answer, Measure, Refusal
from stepdiff.records.errors import InputError
from stepdiff.records.run import Status
from stepdiff.search.answers import Result, answer_about, store
from stepdiff.search.causes import CauseSearch
from stepdiff.search.edits.model import A
from stepdiff.search.judges.judge import Judge, exact_judge
from stepdiff.search.judges.time import (
    ClockJudge,
    ProfileJudge,
    checked_again,
    checked_on_the_clock,
    profile_judge,
)
from stepdiff.search.proof import MOST_PLACES, OPENS_NOTHING, Proofs, prove
from stepdiff.search.suspects.differences import Differences
from stepdiff.search.suspects.trials import Changes
from stepdiff.search.trial_runner import RAN_ITS_CODE, OutOfTime, TrialRunner, status_in_search
from stepdiff.search.upgrade.adapting import RefusalReader, adapted, is_merge_base
from stepdiff.search.upgrade.answer import refusal_answer

_SHARE_OF_MINUTES_TO_CHECK = 1 / 3
_MOST_NEW_OPTIONS = 5  # between releases there are dozens, and naming them helps nobody
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_RESUME = "Run it again, or with more minutes, and it goes on from here."


class Inquiry(Struct, frozen=True, kw_only=True):
    """What `stepdiff explain` is asked."""

    on: Measure
    minutes: float
    setting: str = ""  # the world's usual one
    offline: bool = False
    sides_are_fresh: bool = False  # the case's own runs were just made, so `remeasure` spares them


class _Attempt(NamedTuple):
    """One search, by one judge."""

    search: CauseSearch
    judge: Judge  # with any further rounds of the two sides
    proofs: Proofs
    is_out_of_time: bool


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """The syntax trees have millions of nodes. Searching them for garbage doubles the reading."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@ForkServer.kept()
@_collecting_rarely()
def explain_case(
    project: Project, case: Case, inquiry: Inquiry, request: Request, data: Path
) -> Result:
    refuse_several_nodes("explain")
    deadline = time.monotonic() + 60 * inquiry.minutes
    on, offline = inquiry.on, inquiry.offline
    runner = TrialRunner(project, case, request, data, on, case.candidate, inquiry.setting, offline)
    setting = case.settings[runner.job.setting.name]
    a, b = (
        replace(arm, versions=arm_versions(setting, arm)) for arm in (case.baseline, case.candidate)
    )
    say(f"checking {on} in the {runner.job.world.name} world ({setting.name})")
    judge = _checked(runner, (a, b), inquiry, request.remeasure and not inquiry.sides_are_fresh)
    dropped: list[str] = []
    while flags := _new_in_the_pull_request(judge):
        dropped += [f"The baseline ran without {one.flag}, as {one.why}." for one in flags]
        a = replace(adapted(a, flags), name=f"{a.name}-adapted")  # runs are known by that name
        judge = _checked(runner, (a, b), inquiry, anew=False)
    judge = dataclasses.replace(judge, runner=judge.runner.limited(deadline, _timeout_for(judge)))

    answer, runs = answer_about(judge, judge.runs), judge.runs
    patches: dict[str, bytes] = {}
    if judge.on == "status" and judge.worse and (refused := refusal_answer(judge)):
        answer, runs = refused
    elif not (guide := _guide_for(judge)):
        if judge.on == "time" and judge.metric and judge.worse is None:
            answer = replace(answer, notes=["More --rounds, or a quieter machine, may decide it."])
        elif judge.direction == "same":
            answer = replace(answer, notes=list(_options_left_off(judge)))
    elif not (differences := Differences(judge.runner, setting, *guide.arms)).all:
        answer = replace(answer, notes=["The sides differ in no setting and no statement."])
    else:
        changes = Changes(differences, guide)
        say(f"the sides differ in {len(differences.all)} changes, of which {changes.reached} ran")
        attempts = list(_attempts(guide, changes))
        best = max(attempts, key=lambda one: (one.proofs.confirm, one.search.has_a_cause))
        runs = list({s.folder: s for s in (*best.judge.runs, *best.proofs.runs)}.values())
        ends = best.judge.mirrored() if guide.is_mirrored else best.judge
        answer, patches = _answer_of(best, changes, answer_about(ends, runs))
        answer = replace(answer, trials=sum(one.search.trials for one in attempts))
    answer = replace(answer, recipe=sides_digest(case, setting), notes=[*dropped, *answer.notes])
    return store(answer, judge, runs, patches)


def _checked(runner: TrialRunner, arms: tuple[Arm, Arm], inquiry: Inquiry, anew: bool) -> Judge:
    """Run the two sides, and return their judge. If only B fails, that is the gap to explain."""
    judge: Judge
    if inquiry.on == "time":
        minutes = _SHARE_OF_MINUTES_TO_CHECK * inquiry.minutes
        judge = checked_on_the_clock(runner, arms, minutes, anew)
    else:
        judge = exact_judge(runner, inquiry.on, arms, with_lines=True)
    if judge.on == "memory" and judge.worse is not None:
        judge = _over_the_steps_that_show_it(judge)
    for run in (stored.run for stored in judge.runs):
        if (status := status_in_search(run)) not in RAN_ITS_CODE:
            raise InputError(": ".join(filter(None, [run.case, run.arm, status, run.error])))
    failed = [run for run in judge.sides.b.runs if not run.ok]
    if judge.on == "status" or not failed or not all(run.ok for run in judge.sides.a.runs):
        return judge
    say(f"the candidate does not run ({failed[0].status}), so that is explained instead")
    return exact_judge(runner, "status", arms, with_lines=True, purposes=(failed[0].purpose,))


def _new_in_the_pull_request(judge: Judge) -> list[Refusal]:
    (a, b), failed = judge.arms, judge.ends[A]
    if failed.run.ok or not is_merge_base(a, b):
        return []
    found = (one.refusal for one in RefusalReader.of(judge.runner).refused(failed, a, b))
    return [one for one in found if one.kind == "new" and one.flag not in a.without]


def _options_left_off(judge: Judge) -> Iterator[str]:
    """A pull request's effect may lie behind a new option, which the script does not know yet."""
    old, new = (stored.run.built for stored in judge.ends)
    known = {name.rpartition(".")[2] for name in old}
    off = {name.rpartition(".")[2] for name, value in new.items() if value in ("False", "None")}
    if old and 0 < len(names := sorted(off - known)) <= _MOST_NEW_OPTIONS:
        yield f"The candidate adds options that these runs leave off: {', '.join(names)}."


def _guide_for(judge: Judge) -> Judge | None:
    """Return the judge of the trials, whose side B is the worse one, or None if neither is."""

    def if_b_is_worse(ends: Judge) -> Judge | None:
        by_profiles = profile_judge(ends) if isinstance(ends, ClockJudge) else None
        return by_profiles or (ends if ends.worse else None)

    clock_is_unsure = judge.on == "time" and judge.metric and judge.worse is None
    if (guide := if_b_is_worse(judge)) or not (judge.direction == "better" or clock_is_unsure):
        return guide
    return if_b_is_worse(judge.mirrored())


def _over_the_steps_that_show_it(judge: Judge) -> Judge:
    """Return a judge of memory whose runs are long enough to show the gap, and no longer."""
    runner, job = judge.runner, judge.runner.job
    if job.steps < job.setting.steps and judge.direction == "same" and job.world.on_gpu:
        # On a GPU a snapshot is short, and timing runs count the memory of all steps.
        return exact_judge(runner, "memory", judge.arms, True, ("snapshot", "timing"))
    if (
        job.steps > SNAPSHOT_STEPS
        and judge.direction != "same"
        and judge.sides.memory.shows_within(SNAPSHOT_STEPS)
    ):
        short = exact_judge(runner.with_steps(SNAPSHOT_STEPS), "memory", judge.arms, True)
        return short if short.direction == judge.direction else judge
    return judge


def _timeout_for(judge: Judge) -> float:
    """Return how long a trial may take. A mixture of two sides that both end may never do so."""
    if any(stored.run.status == Status.TIMED_OUT for stored in judge.runs):
        return math.inf
    return 60 + 5 * _seconds_of_a_run(judge)


def _seconds_of_a_run(judge: Judge) -> float:
    return max(stored.run.seconds for stored in judge.runs)


def _attempts(judge: Judge, changes: Changes) -> Iterator[_Attempt]:
    """Search with this judge. If the profiles mislead, search again with the clock as judge."""
    first = _attempt(judge, changes)
    yield first
    can_go_on = first.judge.worse and first.proofs.is_settled and not first.is_out_of_time
    if isinstance(first.judge, ProfileJudge) and can_go_on and not first.proofs.confirm:
        say("that found nothing which fresh runs bear out, so now the clock judges each trial")
        yield _attempt(first.judge.by_the_clock(), changes)


def _attempt(judge: Judge, changes: Changes) -> _Attempt:
    search = CauseSearch(judge, changes, judge.runs_of_a_proof * _seconds_of_a_run(judge))
    proofs = Proofs()
    with suppress(OutOfTime):
        search.run()
        if isinstance(judge, ClockJudge) and judge.worse is None:
            judge = checked_again(judge)
        if search.is_contradicted:
            proofs = Proofs(contradiction=OPENS_NOTHING)
        elif search.has_a_cause and judge.worse:
            proofs = prove(changes, judge, search.found, search.additions)
    return _Attempt(search, judge, proofs, time.monotonic() > judge.runner.deadline)


def _answer_of(
    attempt: _Attempt, changes: Changes, answer: Answer
) -> tuple[Answer, dict[str, bytes]]:
    """Return the answer with what the attempt found, and each tree's patch that undoes that."""
    search, proofs, differences = attempt.search, attempt.proofs, changes.differences
    if attempt.judge.worse is False:  # further rounds have cleared the side that seemed worse
        return answer, {}
    named = search.named
    patches = {} if proofs.contradiction else differences.undoing_patches(search.to_undo)
    answer = replace(
        answer,
        boundary=search.boundary,
        commit=None if proofs.contradiction else search.commit,
        sites=differences.sites_of(named)[:MOST_PLACES],
        settings=differences.settings_in(named),
        causes=search.causes,
        diff=b"".join(patches.values()).decode(errors="replace"),
        trees=list(patches),
        undone=proofs.undone,
        added=proofs.added,
        confirmed=proofs.confirm,
        notes=list(_notes(attempt)),
        differences=len(differences.all),
        reached=changes.reached,
        suspects=0 if search.has_a_cause else len(named),
    )
    return _as_gain(answer) if attempt.judge.is_mirrored else answer, patches


def _as_gain(answer: Answer) -> Answer:
    """Turn round what a search has found that took the baseline for the worse side."""
    return replace(
        answer,
        is_gain=True,
        settings=[replace(one, a=one.b, b=one.a) for one in answer.settings],
        undone=answer.added,
        added=answer.undone,
    )


def _notes(attempt: _Attempt) -> Iterator[str]:
    search, judge, proofs = attempt.search, attempt.judge, attempt.proofs
    if judge.metric and judge.metric.key == LEAK:
        yield "The gap is what each step leaves allocated, not the peak."
    if proofs.contradiction == OPENS_NOTHING and judge.is_mirrored:
        yield "Undone in the candidate, it takes away none of the gain, which has another cause."
    elif proofs.contradiction:
        yield proofs.contradiction
    if judge.worse is None:
        yield "The profiles point here, but the clock could not tell the gap from noise."
    elif proofs.confirm and not search.is_finished:
        yield f"The minutes ran out in the search for a further cause. {_RESUME}"
    elif proofs.confirm and not proofs.added:
        other = "candidate" if judge.is_mirrored else "baseline"
        yield f"The minutes ran out before the fresh runs of the {other}. {_RESUME}"
    elif attempt.is_out_of_time and not proofs.confirm:
        yield f"The minutes ran out. {_RESUME}"
    elif not search.has_a_cause:
        yield "No few changes could be found that hold a quarter of the gap."
