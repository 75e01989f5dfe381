"""What a maintainer reads first: the gap, its cause and its fix."""

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.findings import Findings
from stepdiff.analyze.interventions import change_from_baseline, direction, effects
from stepdiff.analyze.readings import attempt
from stepdiff.report.labels import label, place, title, where, world_words
from stepdiff.report.sections.story import generated_cause, told_passages
from stepdiff.report.text import code, listed, md, paragraphs, small
from stepdiff.report.verdicts import memory_verdict, time_verdict


def answer(findings: Findings) -> Markup:
    sets = findings.answering()
    if not sets:
        return paragraphs(*_failed_sides(findings), _nothing_compares(findings))
    lead = sets[0]
    told = told_passages(findings)
    cause = told[0].text if told else listed(filter(None, [generated_cause(lead), _fix(lead)]), " ")
    sources = [where(lead.set, timed=findings.case.question == "time")]
    if told and (source := told[0].source) and source is not lead:
        sources.append(f"The explanation's figures: {place(source.set)}.")
    elsewhere = [runs for runs in sets if runs.set.origin != lead.set.origin]
    found = direction(lead, lead.candidate)
    dissenting = [runs for runs in sets if direction(runs, runs.candidate) not in (found, "unsure")]
    return paragraphs(
        _verdict(lead, findings.case.question),
        *(_beside(runs, lead) for runs in dict.fromkeys([*dissenting[:1], *elsewhere[:1]])),
        *_failed_sides(findings, lead),
        cause,
        _stale_note(findings) if not told else "",
        _also_worse(findings),
        small(" ".join(sources)),
    )


def _verdict(runs: Evidence, question: str) -> Markup:
    a, b = label(runs, runs.baseline), label(runs, runs.candidate)
    if question == "time":
        return time_verdict(a, b, runs.time_difference(runs.candidate), runs.ms)
    return memory_verdict(a, b, runs.peak(runs.baseline), runs.peak(runs.candidate), runs.bytes)


def _also_worse(findings: Findings) -> Markup | None:
    """The quantity that the case does not ask about, if that has regressed."""
    other = "memory" if findings.case.question == "time" else "time"
    for runs in findings.answering(other)[:1]:
        if direction(runs, runs.candidate, question=other) == "up":
            return md("Also, in world {}: {}", runs.set.world.name, _verdict(runs, other))
    return None


def _beside(runs: Evidence, lead: Evidence) -> Markup:
    if runs.case.question == "time":
        change = runs.time_change(runs.candidate)
        figure = f"{change}, {change.verdict}"
    else:
        figure = f"{runs.peak_change(runs.candidate).signed} at the peak"
    whose = "On this machine" if runs.set.origin == "this machine" else "In the recorded runs"
    whose = "In other runs" if runs.set.origin == lead.set.origin else whose
    setup = world_words(runs.set.world, runs.set.hardware)
    return md("{} (world {}: {}): {}.", whose, runs.set.world.name, setup, figure)


def _fix(runs: Evidence) -> Markup | None:
    helping = [e for e in effects(runs) if e.against == runs.candidate and e.direction == "down"]
    if not helping or direction(runs, runs.candidate) != "up":
        return None
    best = min(helping, key=lambda effect: effect.delta)
    change = attempt(change_from_baseline, runs, best.arm)
    return md(
        "The intervention that helps most, {}, closes {} of the gap and ends at {} against the"
        " baseline.",
        title(runs, best.arm),
        f"{best.gap_share:.0%}",
        getattr(change, "signed", change),
    )


def _failed_sides(findings: Findings, lead: Evidence | None = None) -> list[Markup]:
    """Failures that bear on the answer: this machine's, and those in runs as faithful as the ones
    that give it. The others are listed with the runs."""
    last = findings.evidence.index(lead) if lead else len(findings.evidence)
    notes = []
    for position, runs in enumerate(findings.evidence):
        if position > last and runs.set.origin == "recorded":
            continue
        for side in (runs.baseline, runs.candidate):
            lost = [run for run in runs.set.failures(side) if not runs.set.of(side, run.purpose)]
            for run in lost[-1:]:
                what = md("**{}: {}** in {}.", title(runs, side), run.status, place(runs.set))
                notes.append(md("{} {}", what, code(run.error)))
    return notes


def _nothing_compares(findings: Findings) -> Markup:
    case = findings.case
    return md(
        "**Not measured**: no runs that are valid for {} compare {} with {}.",
        case.question,
        case.candidate.title,
        case.baseline.title,
    )


def _stale_note(findings: Findings) -> str:
    passages = findings.explanation.passages
    if not passages:
        return ""
    failed = any(claim.state == "no longer holds" for claim in passages[0].claims)
    why = "contradict" if failed else "could not test"
    return f"The case's written explanation is withheld, because these runs {why} it."
