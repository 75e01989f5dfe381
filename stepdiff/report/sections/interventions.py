"""What each intervention did, beside what the ledger predicted."""

from collections import defaultdict

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.interventions import Effect, call_change, effects, interventions, shown_in
from stepdiff.report.blocks import Blocks, Bullets, Paragraph, Table
from stepdiff.report.labels import title, where
from stepdiff.report.sections.ledgers.table import calls
from stepdiff.report.sections.sets import each_set
from stepdiff.report.text import Text, code, joined, site, strong, words

WHOLE_GAP = 0.9
SITES_FOR_A_PATCH = 2


def tested(findings: Findings) -> Blocks:
    sets = [runs for runs in findings.answering() if effects(runs) or _mishaps(runs)]
    yield from each_set(sets, _effects, lambda runs: [effect.arm for effect in effects(runs)])
    if counted := [runs for runs in findings.evidence if _counted_arms(runs)]:
        yield Paragraph("Small changes drown in the noise of step times. Calls count exactly:")
        fullest = max(counted, key=lambda runs: len(_counted_arms(runs)))
        yield from map(_calls, dict.fromkeys([counted[0], fullest]))


def _effects(runs: Evidence) -> Blocks:
    if not (found := effects(runs)):
        yield Bullets(_mishaps(runs))
        return
    unit = shown_in(runs).unit_for(max([0, *(abs(effect.delta) for effect in found)]))
    rows = [
        [
            title(runs, effect.arm),
            title(runs, effect.against),
            runs.ask(effect.arm).change_in_words,
            unit.show(effect.delta, True),
            effect.predicted and unit.show(effect.predicted, True),
            outcome(runs, effect),
        ]
        for effect in found
    ]
    notes = [
        f"Amounts are in {unit.label}. " if unit.whole else "",
        f"{runs.ask().how_it_predicts} " if any(effect.predicted for effect in found) else "",
        where(runs.set),
    ]
    header = ["Intervention", "Against", "Change", "Measured", "Predicted", "Result"]
    yield Table(header, rows, note="".join(notes))
    yield Bullets(_mishaps(runs))


def outcome(runs: Evidence, effect: Effect) -> Text | str:
    if effect.direction in ("none", "unsure"):
        return "no effect" if effect.direction == "none" else "unsure"
    share = effect.gap_share
    if share is None or share < 0:
        return "better" if effect.direction == "down" else "worse"
    verb = "opens" if effect.against == runs.baseline else "closes"
    ends = attempt(runs.ask, effect.arm, runs.baseline)
    if verb == "closes" and ends and ends.direction == "down":
        return strong("closes the gap, and ends below the baseline")
    return strong(f"{verb} the gap") if share >= WHOLE_GAP else f"{verb} {share:.0%} of the gap"


def _mishaps(runs: Evidence) -> list[Text]:
    """Describe the interventions that failed, and the patches that were left out."""
    arms_with = defaultdict(list)
    for arm in (arm.name for arm in interventions(runs)):
        for stored in runs.set.of(arm)[-1:]:
            for patch in (patch for patch in stored.run.patches if patch.state != "applied"):
                left_out = words("{} is left out: {}.", code(patch.name), patch.state)
                arms_with[left_out].append(title(runs, arm))
        for run in [] if runs.set.of(arm) else runs.set.failures(arm)[-1:]:
            arms_with[words("{}. {}", strong(run.status), code(run.error))].append(title(runs, arm))
    return [words("{}: {}", joined(arms, "; "), mishap) for mishap, arms in arms_with.items()]


def _counted_arms(runs: Evidence) -> list[str]:
    return [arm.name for arm in interventions(runs) if attempt(call_change, runs, arm.name)]


def _calls(runs: Evidence) -> Table:
    def row(arm: str) -> list[object]:
        change = call_change(runs, arm)
        sites = [
            words("{} {} to {}", site(name), calls(before), calls(after))
            for name, before, after in change.sites[:SITES_FOR_A_PATCH]
        ]
        counts = (f"{n:+,.0f}" for n in (change.functions, change.operators, change.total))
        return [title(runs, arm), title(runs, runs.followed(arm)), *counts, joined(sites, "; ")]

    return Table(
        ["Intervention", "Against", "Functions", "Operators", "All calls", "Most changed"],
        list(map(row, _counted_arms(runs))),
        note="The change in calls a step, of the program's own functions and of torch's operators."
        " All calls include the libraries' functions and builtins, and vary by a few hundred"
        f" between processes. {where(runs.set)}",
    )
