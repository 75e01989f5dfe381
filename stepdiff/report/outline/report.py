"""The outline at full length: the answers first, then each case's outline and its evidence."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.comparison import Comparison
from stepdiff.records.errors import InputError
from stepdiff.report.blocks import (
    Block,
    Blocks,
    Bullets,
    Code,
    Figure,
    Fold,
    Heading,
    Paragraph,
    Table,
    small,
    under,
)
from stepdiff.report.commands import PATH_COMMAND, in_project, reply_command, report_command
from stepdiff.report.document import Document
from stepdiff.report.labels import Label
from stepdiff.report.outline.answer import answer, generated_cause
from stepdiff.report.outline.case import CaseSubject
from stepdiff.report.outline.layout import decision, details
from stepdiff.report.outline.subject import Subject
from stepdiff.report.sections import (
    accuracy,
    communication,
    culprit,
    explanation,
    history,
    interventions,
    memory,
    numbers,
    provenance,
    timing,
    upstream,
)
from stepdiff.report.sections.ledgers import figures, of_a_case
from stepdiff.report.sections.ledgers.table import ledger_table
from stepdiff.report.text import anchor, joined, link, prose, words

COMPARE = "compare"  # how the figures' names begin in a report on two folders
SECTIONS: dict[str, tuple[str, Callable[[Findings], Blocks]]] = {
    "timing": ("Step time", timing.timing),
    "ranks": ("Across the ranks", timing.ranks),
    "time ledger": ("Where the time goes", of_a_case.time_ledger),
    "collectives": ("Collectives", communication.section),
    "memory": ("Memory", memory.memory),
    "memory ledger": ("Where the memory goes", of_a_case.memory_ledger),
    "work ledger": ("Where the work goes", of_a_case.work_ledger),
    "expected bytes": ("Expected against measured bytes", memory.expected),
    "interventions": ("Interventions", interventions.tested),
    "sweep": ("Across releases", history.sweep),
    "history": ("Along the history", history.stored),
    "bisections": ("The commits", culprit.bisections),
    "accuracy": ("Accuracy", accuracy.accuracy),
    "upstream": ("Beside the upstream report", upstream.upstream),
    "claims": ("What the explanation rests on", explanation.claims),
    "runs": ("The runs", provenance.provenance),
}
_ABOUT = {
    "time": ("timing", "ranks", "time ledger"),
    "memory": ("memory", "memory ledger", "expected bytes"),
    "work": ("work ledger",),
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
    """Return one section of the evidence, which is empty if the runs say nothing on it."""
    if name not in (known := SECTIONS | {"why": ("Why", _whole_explanation)}):
        raise InputError(f"there is no section {name!r}; allowed: {', '.join(known)}")
    heading, write = known[name]
    return under(3, heading, write(findings))


def section_alone(findings: Findings, name: str) -> list[Block]:
    """Return a section for a notebook, with what the names of its runs stand for."""
    blocks = section(findings, name)
    sets = replace(provenance.what_ran_where(findings.sets), title="")
    return blocks and [*blocks, Fold("What ran where", [sets])]


class Notices(NamedTuple):
    """What happened while this machine measured."""

    urgent: Sequence[str] = ()  # these change how the answers are to be read, and stand above them
    others: Sequence[str] = ()


def whole_report(
    cases: Sequence[Findings], notices: Notices | None = None, pages: Mapping[str, Path] = {}
) -> Document:
    """Return report.md and report.html. `pages` are further reports, by their URL."""
    notices = notices or Notices()
    titles = [prose(findings.case.title) for findings in cases]
    links = [link(title, f"#{anchor(title)}") for title in titles]
    front: list[Block] = [Heading(1, "What changed, and why")]
    if len(cases) > 1:  # or a phone's first screen would show only the first
        front.append(Paragraph(words("There are {} cases. {}.", len(cases), joined(links, ". "))))
    front += [Paragraph(notice, "warning") for notice in notices.urgent]
    short: list[Block] = []
    full: list[Block] = []
    for findings, title, to_the_case in zip(cases, titles, links, strict=True):
        comparison = findings.compare()
        subject = CaseSubject(findings, comparison, "report") if comparison else None
        front += [
            Heading(3, to_the_case),
            *(decision(subject) if subject else answer(findings, [])),
        ]
        own = [Heading(2, title), *_case(findings, subject)]
        names = dict.fromkeys([*_ABOUT[findings.case.question], "interventions", *SECTIONS])
        short += own
        full += [*own, *(block for name in names for block in section(findings, name))]
    front.append(Bullets([link(_title(file), url) for url, file in pages.items()], "See also"))
    front.append(Bullets(notices.others, "Notes from this machine"))
    commands = under(2, "Run it yourself", _commands(cases))
    rest = words(
        "Figures are measured unless marked as quoted. Every table, call path and run is in"
        " `report.html`, which is written with this file."
    )
    glossary = under(2, "Words in this report", [Table(["Word", "Meaning"], list(_WORDS.items()))])
    subjects = [findings.file_prefix for findings in cases if findings.has_run_a_side]
    arms = ((findings.case, arm) for findings in cases for arm in findings.case.arms.values())
    patches = {in_project(case, file): file for case, arm in arms for file in arm.patches}
    page, markdown = [*front, *full, *commands, *glossary], [*front, *short, *commands, small(rest)]
    return Document(page, markdown, subjects, {**patches, **pages})


def _title(page: Path) -> str:
    first = page.read_text("utf-8-sig", "replace").strip().partition("\n")[0]
    return first.lstrip("# ") or page.parent.name


def comparison_report(comparison: Comparison) -> Document:
    """Return the report on two sides' own files, with the figures that a case's report has."""
    subject, time, memory = Subject(comparison, "report"), comparison.time, comparison.memory
    where = " ".join(f"{side.name} is {side.folder}." for side in (comparison.a, comparison.b))
    pair = figures.Pair(Label("A", "baseline"), Label("B", "candidate"), "", files_as=COMPARE)
    asked = comparison.accuracy
    steps = timing.steps(pair.a, time, [timing.Timed(pair.b, time)], "")
    timers = [ledger_table(one, figures.ROWS) for one in [comparison.timers] if one.ledger]
    evidence = {
        "Step time": [*steps] if time.difference else [],
        "Where the time goes": [*figures.time_ledger(time, pair), *timers],
        "Collectives": [*communication.counts(comparison.collectives)],
        "Where the memory goes": [
            *figures.memory_over_a_step(memory, pair),
            *figures.memory_ledger(memory, pair),
        ],
        "Where the work goes": [*figures.work_ledger(comparison.work, pair)],
        "Accuracy": [
            *numbers.along_the_model(asked, pair.b, ""),
            *numbers.ledger(asked),
            *accuracy.losses(pair.a, [(pair.b, asked)], ""),
        ],
    }
    blocks = [Heading(1, "B against A"), *decision(subject), small(where), *details(subject, 2)]
    blocks += (block for heading, own in evidence.items() for block in under(2, heading, own))
    named = [replace(b, name=f"{COMPARE}-{b.name}") if isinstance(b, Figure) else b for b in blocks]
    return Document(named, subjects=[COMPARE])


def _case(findings: Findings, subject: CaseSubject | None) -> Blocks:
    if reported := findings.case.upstream:
        source = link(prose(reported.name), reported.url)
        yield Paragraph(words("Reported in {}. {}", source, prose(reported.summary)))
    if subject:
        yield from details(subject)
        if more := subject.written("more"):
            yield Fold("More findings", more)


def _commands(cases: Sequence[Findings]) -> Blocks:
    yield Paragraph("To measure again:")
    yield Code("\n".join(report_command(one.case, one.request) for one in cases), "sh")
    replies = [reply_command(one.case, one.request) for one in cases]
    if cases[0].case.command:
        yield from (Paragraph("For a text to post:"), Code(replies[0], "sh"))
        return
    yield Paragraph(words("To get the `stepdiff` command, and then a reply to post:"))
    yield Code("\n".join([PATH_COMMAND, *replies]), "sh")


def _whole_explanation(findings: Findings) -> Blocks:
    told, sets = explanation.written(findings), findings.answering()
    yield from explanation.passages(told, sets[0] if sets else None)
    yield from map(generated_cause, [] if told else sets[:1])
    yield from explanation.claims(findings)
