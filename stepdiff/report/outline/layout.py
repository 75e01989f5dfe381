"""The outline: the decision, then what changed, why, what to do, and what was tested."""

from collections import defaultdict
from dataclasses import replace

from stepdiff.analyze.metric import Coverage
from stepdiff.analyze.question import Caveat, Question
from stepdiff.analyze.status.refusals import refusal_sentences
from stepdiff.report.blocks import Block, Blocks, Bullets, Fold, Paragraph, Table, under
from stepdiff.report.outline.public import public_caveat
from stepdiff.report.outline.settings import known_causes, settings_that_differ
from stepdiff.report.outline.subject import Length, Subject
from stepdiff.report.sections import communication, numbers
from stepdiff.report.sections.ledgers.holders import holders
from stepdiff.report.sections.ledgers.table import changed_calls, gains_and_losses, ledger_table
from stepdiff.report.sections.refusals import error_and_launch_line
from stepdiff.report.text import Text, joined, prose, strong, words

LEDGER_ROWS: dict[Length, int] = {"summary": 8, "comment": 8, "report": 5}


def outline(subject: Subject) -> list[Block]:
    return [*decision(subject), *details(subject)]


def decision(subject: Subject) -> Blocks:
    """Yield all that a reader needs who stops at the top."""
    adaptations = subject.comparison.adaptations
    if subject.length != "summary":  # whose answer is the verdict, which begins with these
        yield from (Paragraph(" ".join(refusal_sentences(side))) for side in adaptations)
    yield from subject.answer()
    for side in () if subject.is_public else adaptations:
        yield from error_and_launch_line(side)
    if advice := subject.advice():
        yield Paragraph(words("{} {}", strong("What to do."), advice))
    yield from subject.reported()
    yield from subject.measurements()
    if subject.length == "report":  # the shorter lengths end with this, a screen further down
        asked = subject.comparison.ask(subject.question or "status")
        if untested := asked.covered.not_compared:
            yield Paragraph(words("{} {}.", strong("Not tested:"), joined(untested, "; ")))


def details(subject: Subject, level: int = 3) -> Blocks:
    """Yield the four parts. Only the report is long enough to need their headings."""
    parts = {
        "What changed": _what_changed,
        "Why": _why,
        "What to do": _what_to_do,
        "What was and was not tested": tested,
    }
    for heading, write in parts.items():
        blocks = under(level, heading, write(subject))
        yield from blocks if subject.length == "report" else blocks[1:]


def readings(subject: Subject) -> Table:
    comparison = subject.comparison
    rows = [
        [*reading, subject.source_of(question) if number == 0 else ""]
        for question in comparison.questions
        for number, reading in enumerate(subject.readings(question))
    ]
    notes = [note for question in comparison.questions for note in question.method()]
    if any(question.ratios_only and question.direction for question in comparison.questions):
        notes.append("Without a GPU, times and bytes are shares of the baseline's.")
    header = ["", prose(comparison.a.name), prose(comparison.b.name), "change", "measured with"]
    return Table(header, rows, note=" ".join(notes))


def _what_changed(subject: Subject) -> Blocks:
    yield from subject.figure()
    if subject.length == "summary" or not subject.reported():
        yield readings(subject)
    elif subject.length == "report":  # the table of reported figures has given the main ones
        yield Fold("Time, memory and accuracy", [readings(subject)])
    accuracy = subject.comparison.accuracy
    if accuracy.numbers and subject.length == "report" and subject.question:
        yield Paragraph(prose(" ".join(accuracy.verdict_on_numbers())))


def _why(subject: Subject) -> Blocks:
    if subject.length == "comment" and subject.has_written_answer:
        return  # that answer has said why
    written = subject.written("why")
    yield from written
    for question in subject.to_split():
        yield from gains_and_losses(question) if written else _split(subject, question)
    yield from subject.searches()
    settings = list(settings_that_differ(subject))
    yield from [Fold("The settings", settings)] if written and settings else settings


def _split(subject: Subject, question: Question) -> Blocks:
    """Yield the tables that split one question's difference by its source."""
    comparison, most = subject.comparison, LEDGER_ROWS[subject.length]
    if question is comparison.time:
        yield from changed_calls(comparison.time, most)
    if question is comparison.accuracy:
        yield from numbers.ledger(comparison.accuracy)
    elif subject.is_brief and question.direction not in (None, "up"):
        return
    if question.ledger and question.ledger.rows:
        table = ledger_table(question, most, subject.confirmed(question), not subject.is_brief)
        yield replace(table, whole=None)
    if question is comparison.memory:
        yield from holders(comparison.memory, most)
    elif question is comparison.time:
        yield from communication.time_in_short(comparison.time, most)
    elif question is comparison.collectives:
        yield from communication.changes(comparison.collectives, most)


def _what_to_do(subject: Subject) -> Blocks:
    yield from subject.fixes()
    if subject.length != "comment":
        yield from subject.written("fix")
        yield Bullets(list(map(prose, subject.comparison.to_collect())), "To learn more")
    if not subject.has_written_answer:
        yield known_causes(subject)


def tested(subject: Subject) -> Blocks:
    def shown(caveat: Caveat) -> Text | str:
        text = public_caveat(caveat) if subject.is_public else caveat.text
        return prose(text) if caveat.names_modules else text

    comparison = subject.comparison
    asked = [one for one in comparison.quantities if one is not comparison.work or one.difference]
    covered = {question.name: question.covered for question in asked if question.difference}
    compared = _said_once("For {}: {}.", {name: one.compared for name, one in covered.items()})
    left_out = [f"{one.quantity} was not compared." for one in asked if one.name not in covered]
    left_out += coverage_in_words(covered)
    yield subject.what_ran_where()
    if subject.length == "summary":
        yield Bullets(compared, "Compared")
    elif subject.length == "report" and covered:
        yield Fold("What was compared", [Bullets(compared)])
    yield Bullets([shown(Caveat(text)) for text in left_out], "Not tested")
    if subject.length == "report" and (unknown := subject.written("unknown")):
        yield Paragraph(strong("Still unknown"))
        yield from unknown
    yield Bullets(list(dict.fromkeys(map(shown, subject.caveats()))), "Doubts")
    yield from subject.contradictions()


def coverage_in_words(covered: dict[str, Coverage]) -> list[str]:
    """Return sentences on what the answers to some questions left out, and on their gaps."""
    left_out = _said_once("For {}: {}.", {name: one.not_compared for name, one in covered.items()})
    gaps = {name: one.gaps for name, one in covered.items()}
    return left_out + _said_once("A fault in {} could hide, because {}.", gaps)


def _said_once(sentence: str, by_question: dict[str, tuple[str, ...]]) -> list[str]:
    """Return sentences that give each phrase once, after the questions that it holds for."""
    holds_for = defaultdict(list)
    for name, own in by_question.items():
        for phrase in own:
            holds_for[phrase].append(name)
    phrases = defaultdict(list)
    for phrase, names in sorted(holds_for.items(), key=lambda entry: -len(entry[1])):
        phrases[" and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))].append(phrase)
    return [sentence.format(subjects, "; ".join(own)) for subjects, own in phrases.items()]
