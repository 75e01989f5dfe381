"""What a maintainer reads first: the gap, every measurement of it, and its cause."""

from collections.abc import Iterator
from itertools import islice
from typing import get_args

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.case.load import CONTROL
from stepdiff.records.world import Quantity
from stepdiff.report.blocks import Blocks, Bullets, Paragraph
from stepdiff.report.labels import place, title
from stepdiff.report.sections import culprit
from stepdiff.report.sections.explanation import Written, generated_cause, passages
from stepdiff.report.text import Text, code, joined, prose, strong, words

_UNDECIDED: dict[str | None, str] = {"unsure": "; that could be noise", "none": ": no difference"}


def answer(findings: Findings, told: list[Written], with_culprits: bool = False) -> Blocks:
    """A culprit quotes source and settings, so a public comment has none."""
    case, sets = findings.case, findings.answering()
    lead = sets[0] if sets else None
    found = culprit.of_the_gap(findings) if with_culprits else None
    if lead and (told or (lead.ask().direction in ("none", "down") and not lead.ask().is_worse)):
        found = None
    others = culprit.folded(findings, but=found) if with_culprits else ()
    yield from map(Paragraph, _failed_sides(findings, lead))
    if not lead:
        sides = f"{case.candidate.title} with {case.baseline.title}"
        why = f": no runs that are valid for {case.question} compare {sides}."
        yield Paragraph(words("{}{}", strong("Not measured"), prose(why)))
        yield from culprit.shown(findings, found, found.culprit.on != "status") if found else ()
        yield from others
        return
    verdict = next(lead.ask().verdict(), "The losses and the grad norms do not part.")
    yield Paragraph(joined([strong(prose(verdict)), *_others(findings)], " "))
    if found:
        is_the_leads = found.culprit.on == case.question and lead.ask().direction == "up"
        if is_the_leads and not found.culprit.confirmed:
            yield generated_cause(lead)
        yield from culprit.shown(findings, found, with_verdict=not is_the_leads)
    else:
        yield from passages(told[:1], lead) if told else [generated_cause(lead)]
    if not told and (written := findings.explanation.passages):
        failed = any(claim.state == "no longer holds" for claim in written[0].claims)
        why = "contradict" if failed else "could not test"
        yield Paragraph(f"The case's written explanation is withheld, because these runs {why} it.")
    versions = dict.fromkeys(
        lead.version(arm) or "as installed" for arm in (lead.baseline, lead.candidate)
    )
    yield Bullets(
        list(_measurements(sets)),
        f"Every measurement of the gap, on Megatron {' and '.join(versions)}",
    )
    yield from others


def _others(findings: Findings) -> Iterator[Text]:
    """What the case does not ask about, if that has gone wrong."""
    for name in (name for name in get_args(Quantity) if name != findings.case.question):
        sets = findings.answering(name)
        if name == "accuracy":  # logs cannot tell a fault from rounding, where fingerprints have
            sets = [runs for runs in sets if runs.compare().accuracy.numbers] or sets
        worse = (
            words(
                "Also{}: {}", f", with {place(runs.set)}" * (runs is not sets[0]), prose(sentence)
            )
            for runs in sets
            if (asked := runs.compare().ask(name)).direction in (None, "up")
            for sentence in asked.verdict()
        )
        yield from islice(worse, 1)


def _measurements(sets: list[Evidence]) -> Iterator[Text]:
    for runs in sets:
        asked = runs.ask()
        figure = strong(asked.change_in_words) if runs is sets[0] else asked.change_in_words
        rest = _UNDECIDED.get(asked.direction, "") + "."
        if asked.interval and (control := attempt(runs.ask, CONTROL)):
            rest += (
                f" There, {runs.title(runs.baseline)} against itself: {control.change_in_words}."
            )
        yield words("{} with {}{}", figure, place(runs.set), rest)


def _failed_sides(findings: Findings, lead: Evidence | None) -> Iterator[Text]:
    """Failures that bear on the answer: this machine's, and those in runs as faithful as the ones
    that give it. The others are listed with the runs."""
    last = findings.evidence.index(lead) if lead else len(findings.evidence)
    for position, runs in enumerate(findings.evidence):
        if position > last and runs.set.origin == "recorded":
            continue
        for side in (runs.baseline, runs.candidate):
            lost = [run for run in runs.set.failures(side) if not runs.set.of(side, run.purpose)]
            for run in lost[-1:]:
                what = strong(words("{}: {}", title(runs, side), run.status))
                yield words("{} with {}. {}", what, place(runs.set), code(run.error))
