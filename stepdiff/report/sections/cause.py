"""The gap split by site, and the interventions that test its rows."""

from functools import partial

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.findings import Findings, time_verdict_of, worth_showing
from stepdiff.analyze.interventions import (
    SAME_PEAK_WITHIN,
    WHOLE_GAP,
    Effect,
    call_change,
    confirmed_sites,
    direction,
    effects,
    interventions,
)
from stepdiff.analyze.readings import attempt
from stepdiff.analyze.time.ledger import folded_stacks
from stepdiff.analyze.units import Scale
from stepdiff.case.load import CONTROL
from stepdiff.report.labels import label, title, where
from stepdiff.report.ledgers import Pair, calls, memory_ledger_text, time_ledger_text
from stepdiff.report.sections.layers import layered
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import code, details, listed, md, paragraphs, site, small, table
from stepdiff.report.verdicts import interval

SITES_FOR_A_PATCH = 2


def time_ledger(findings: Findings, sheet: Sheet) -> Markup:
    def text_for(runs: Evidence) -> Markup:
        ledger = runs.time_ledger()
        grew = runs.time_change(runs.candidate).verdict == "slower" and ledger.gap_ms > 0
        traces = runs.read.traces(runs.baseline), runs.read.traces(runs.candidate)
        stacks = folded_stacks(*traces, ledger.a.step_ms, ledger.b.step_ms)
        control = attempt(runs.time_ledger, runs.baseline, CONTROL)
        return time_ledger_text(sheet, ledger, _pair(runs, runs.ms, grew), stacks, control)

    return layered(worth_showing(findings.having(Evidence.time_ledger), time_verdict_of), text_for)


def memory_ledger(findings: Findings, sheet: Sheet) -> Markup:
    def text_for(runs: Evidence) -> Markup:
        ledger = runs.memory_ledger()
        grew = ledger.gap_bytes > SAME_PEAK_WITHIN * ledger.a.peak_bytes
        pair = _pair(runs, runs.bytes, grew)
        if rank := runs.snapshot_rank(runs.baseline, runs.candidate):
            pair = pair._replace(where=f"Rank {rank}, the candidate's worst. {pair.where}")
        return memory_ledger_text(sheet, ledger, pair)

    sets = worth_showing(findings.having(lambda runs: (runs.bytes, runs.memory_ledger())))
    if findings.case.question == "memory" or not sets:
        return layered(sets, text_for)
    return details("The difference in peak memory, by site", text_for(sets[0]))


def _pair(runs: Evidence, scale: Scale, grew: bool) -> Pair:
    is_time = scale.kind == "ms"
    proofs = confirmed_sites(runs) if is_time == (runs.case.question == "time") else {}
    return Pair(
        label(runs, runs.baseline),
        label(runs, runs.candidate),
        scale,
        where(runs.set, timed=is_time),
        grew,
        {site: title(runs, arm) for site, arm in proofs.items()},
    )


def tested(findings: Findings, sheet: Sheet) -> Markup:
    def arms_in(runs: Evidence) -> list[str]:
        return [effect.arm for effect in effects(runs)]

    sets = [runs for runs in findings.answering() if effects(runs) or _failures(runs)]
    counted = [runs for runs in findings.evidence if _counted_arms(runs)]
    fullest = sorted(counted, key=lambda runs: -len(_counted_arms(runs)))
    return paragraphs(
        layered(worth_showing(sets, arms_in), _effects),
        "Small changes drown in the noise of step times. Their calls can be counted exactly:"
        * bool(counted),
        *map(_calls, dict.fromkeys([*counted[:1], *fullest[:1]])),
    )


def _effects(runs: Evidence) -> Markup:
    is_time = runs.case.question == "time"
    found = effects(runs)
    method = (
        "The prediction scales each site's time in the ledger by the change in the calls"
        " made there; it uses no time measured on the changed arm."
        if is_time
        else "The prediction is the ledger's row for the site that the intervention moves. It"
        " overshoots if the peak then falls at another moment."
    )
    unit = (runs.ms if is_time else runs.bytes).unit_for(max([0, *(abs(e.delta) for e in found)]))

    def row(effect: Effect) -> list[object]:
        if is_time:
            change = runs.time_change(effect.arm)
            relative = [change.value.signed, interval(change)]
        else:
            relative = [runs.peak_change(effect.arm).signed, None]
        return [
            title(runs, effect.arm),
            title(runs, effect.against),
            *relative,
            unit.show(effect.delta, True),
            effect.predicted and unit.show(effect.predicted, True),
            _outcome(runs, effect),
        ]

    header = [
        "Intervention",
        "Against",
        "Change",
        "95% interval",
        "Measured",
        "Predicted",
        "Result",
    ]
    units = f"Measured and predicted are in {unit.label}. " * bool(unit.whole)
    predicts = any(effect.predicted for effect in found)
    return paragraphs(
        table(header, map(row, found)),
        listed([*_failures(runs), *_merged_patches(runs)], "\n"),
        small(f"{units}{method * predicts} {where(runs.set, timed=is_time)}"),
    )


def _outcome(runs: Evidence, effect: Effect) -> Markup | str:
    if effect.direction in ("none", "unsure"):
        return "no effect" if effect.direction == "none" else "unsure"
    share = effect.gap_share
    if share is None or share < 0:
        return "better" if effect.direction == "down" else "worse"
    verb = "opens" if effect.against == runs.baseline else "closes"
    if verb == "closes" and attempt(direction, runs, effect.arm, runs.baseline) == "down":
        return Markup("**closes the gap, and ends below the baseline**")
    outcome = f"{verb} {share:.0%} of the gap"
    return md("**{}**", outcome) if share >= WHOLE_GAP else outcome


def _failures(runs: Evidence) -> list[Markup]:
    failed = [arm.name for arm in interventions(runs) if not runs.set.of(arm.name)]
    return [
        md("- {}: **{}**. {}", title(runs, arm), run.status, code(run.error))
        for arm in failed
        for run in runs.set.failures(arm)[-1:]
    ]


def _merged_patches(runs: Evidence) -> list[Markup]:
    notes = []
    for arm in interventions(runs):
        patches = [patch for s in runs.set.of(arm.name)[-1:] for patch in s.run.patches]
        notes += [
            md("- {}: {} is left out: {}.", title(runs, arm.name), code(patch.name), patch.state)
            for patch in patches
            if patch.state != "applied"
        ]
    return notes


def _counted_arms(runs: Evidence) -> list[str]:
    return [arm.name for arm in interventions(runs) if attempt(call_change, runs, arm.name)]


def _calls(runs: Evidence) -> Markup:
    return paragraphs(
        table(
            [
                "Intervention",
                "Against",
                "Functions",
                "Operators",
                "All calls",
                "Sites whose calls change most",
            ],
            map(partial(_call_row, runs), _counted_arms(runs)),
        ),
        small(
            "The change in calls a step, of the program's own functions and of torch's operators."
            " All calls include the libraries' functions and builtins, and vary by a few hundred"
            f" between processes. {where(runs.set)}"
        ),
    )


def _call_row(runs: Evidence, arm: str) -> list[object]:
    change = call_change(runs, arm)
    sites = [
        md("{} {} to {}", site(name), calls(before), calls(after))
        for name, before, after in change.sites[:SITES_FOR_A_PATCH]
    ]
    against = title(runs, runs.followed(arm))
    return [
        title(runs, arm),
        against,
        f"{change.functions:+,.0f}",
        f"{change.operators:+,.0f}",
        f"{change.total:+,.0f}",
        listed(sites, "<br>") or None,
    ]
