"""The report on one or more cases: the answers, then each case in brief and in full."""

from collections.abc import Callable, Sequence

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.records.errors import InputError
from stepdiff.report.blocks import Block, Blocks, Heading, Paragraph, Table, small, under
from stepdiff.report.commands import in_project
from stepdiff.report.document import Document
from stepdiff.report.sections import (
    accuracy,
    cause,
    communication,
    explanation,
    history,
    interventions,
    memory,
    provenance,
    timing,
    upstream,
)
from stepdiff.report.sections.answer import answer
from stepdiff.report.sections.brief import brief
from stepdiff.report.text import anchor, link, prose, words

SECTIONS: dict[str, tuple[str, Callable[[Findings], Blocks]]] = {
    "timing": ("Step time", timing.timing),
    "ranks": ("Across the ranks", timing.ranks),
    "time ledger": ("Where the time goes", cause.time_ledger),
    "collectives": ("Collectives", communication.section),
    "memory": ("Memory", memory.memory),
    "memory ledger": ("Where the memory goes", cause.memory_ledger),
    "expected bytes": ("Expected against measured bytes", memory.expected),
    "interventions": ("Interventions", interventions.tested),
    "sweep": ("Across releases", history.sweep),
    "bisections": ("The commits", history.bisections),
    "accuracy": ("Accuracy", accuracy.accuracy),
    "upstream": ("Beside the upstream report", upstream.upstream),
    "claims": ("What the explanation rests on", explanation.claims),
    "runs": ("The runs", provenance.provenance),
}
_IN_THE_BRIEF: dict[str, tuple[str, Callable[[Findings], Blocks]]] = {
    "why": ("Why", explanation.why),
}
_ABOUT = {
    "time": ("timing", "ranks", "time ledger"),
    "memory": ("memory", "memory ledger", "expected bytes"),
    "accuracy": ("accuracy",),
}
_WORDS = {
    "Arm": "One variant of the training: the baseline, the candidate, or a change to one of them.",
    "Control": "The baseline once more, to show what no difference looks like.",
    "Round": "One run of each arm, in turns on one machine. Times are compared only within rounds.",
    "Setting": "A way to run the workload: at full size, scaled down, or with other arguments.",
    "Simulated ranks": "Rank 0 runs alone, and its collectives are stand-ins. That gives its memory"
    " and its host time, with no communication or waiting, and no valid loss.",
    "Suspect, confirmed": "A function is a suspect until a single change closes its share of the"
    " gap. A bundle of changes confirms only the bundle.",
}


def section(findings: Findings, name: str) -> list[Block]:
    """Empty if the runs say nothing on it."""
    if name not in (known := SECTIONS | _IN_THE_BRIEF):
        raise InputError(f"there is no section {name!r}; allowed: {', '.join(known)}")
    heading, write = known[name]
    return under(3, heading, write(findings))


def whole_report(cases: Sequence[Findings], notices: Sequence[str] = ()) -> Document:
    front: list[Block] = [Heading(1, "What changed, and why")]
    front += [Paragraph(notice, "warning") for notice in notices]
    short: list[Block] = []
    full: list[Block] = []
    for number, findings in enumerate(cases, 1):
        title, told = prose(findings.case.title), explanation.written(findings)
        front.append(Heading(3, link(words("Case {}. {}", number, title), f"#{anchor(title)}")))
        front += answer(findings, told, with_culprits=True)
        own = [Heading(2, title), *brief(findings, told)]
        asked = _ABOUT[findings.case.question]
        names = dict.fromkeys([*asked, "interventions", *SECTIONS])
        short += own
        full += [*own, *(block for name in names for block in section(findings, name))]
    rest = words(
        "Figures are measured unless marked as quoted. Every table, call path and run is in"
        " `report.html`, which is written with this file."
    )
    glossary: list[Block] = [
        Heading(2, "Words in this report"),
        Table(["Word", "Meaning"], list(_WORDS.items())),
    ]
    subjects = [findings.file_prefix for findings in cases]
    arms = ((findings.case, arm) for findings in cases for arm in findings.case.arms.values())
    patches = {in_project(case, file): file for case, arm in arms for file in arm.patches}
    return Document([*front, *full, *glossary], [*front, *short, small(rest)], subjects, patches)
