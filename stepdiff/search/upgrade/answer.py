"""Answers `stepdiff explain` with a refused flag, rather than a patch that puts the flag back."""

from contextlib import suppress

from msgspec.structs import replace

from stepdiff.records.answer import Answer, Refusal
from stepdiff.records.run import StoredRun
from stepdiff.search.answers import answer_about
from stepdiff.search.edits.model import B
from stepdiff.search.judges.judge import Judge
from stepdiff.search.trial_runner import OutOfTime
from stepdiff.search.upgrade.adapting import RefusalReader, adaptation_of, adapted


def refusal_answer(judge: Judge) -> tuple[Answer, list[StoredRun]] | None:
    """Return the answer and its runs, or None if no flag keeps the candidate from starting.

    It is confirmed if fresh runs of the candidate work with only those flags changed or left out.
    """
    runner, (baseline, candidate) = judge.runner, judge.arms
    reader = RefusalReader.of(runner)
    refusals: list[Refusal] = []
    arm, last, notes = candidate, judge.ends[B], ["No fresh runs have shown that this is all."]
    runs, tested = list(judge.runs), None
    with suppress(OutOfTime):
        while found := reader.refused(last, arm, baseline):  # one refusal may hide the next
            if {one.refusal.flag for one in found} <= {one.flag for one in refusals}:
                break
            refusals += reader.dated(found, arm, baseline)
            arm = replace(
                adapted(candidate, refusals), name=f"{candidate.name}-{len(refusals)}-flags"
            )
            (last,) = runner.once([arm], judge.purposes[0])
            runs.append(last)
        if last.run.ok:
            tested = judge.prove(arm, B)
        else:
            notes = [f"With that changed, it still fails: {last.run.error or last.run.status}"]
    confirmed = bool(tested and tested.proof.outcome == "shown")
    # The parser leaves no doubt which flag it refuses, but a check may only mention one.
    if not (confirmed or any(not one.site for one in refusals)):
        return None
    runs += tested.runs if tested else []
    version, *others = {one.version for one in refusals}
    answer = replace(
        answer_about(judge, runs),
        adaptation=adaptation_of(runner.case, candidate, refusals, confirmed),
        sites=list(dict.fromkeys(one.site for one in refusals if one.site)),
        commit=version if version and version.commit and not others else None,
        undone=tested and tested.proof,
        confirmed=confirmed,
        notes=[] if confirmed else notes,
    )
    return answer, runs
