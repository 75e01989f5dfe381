"""A comparison in short, the verdict first: what `compare` and `check` print."""

from collections.abc import Callable

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.question import Question
from stepdiff.analyze.settings.difference import ConfigRow, not_compared
from stepdiff.analyze.settings.relevance import most_telling
from stepdiff.records.launch import Value
from stepdiff.report.blocks import Blocks, Bullets, Paragraph, Table
from stepdiff.report.ledger_table import ledger_table
from stepdiff.report.public import public_caveat, public_row
from stepdiff.report.sections import communication, numbers
from stepdiff.report.sections.holders import holders
from stepdiff.report.text import code, joined, link, prose, strong, words

LEDGER_ROWS = 8
LONGEST_VALUE = 60


def summary(comparison: Comparison, public: bool = False) -> Blocks:
    """A `public` one can be pasted into an issue."""
    yield from verdict(comparison)
    yield readings(comparison)
    for question in comparison.with_ledgers:
        if question.ledger and question.ledger.rows:
            yield ledger_table(question, LEDGER_ROWS, full_paths=True)
    yield from numbers.ledger(comparison.accuracy)
    yield from holders(comparison.memory, LEDGER_ROWS)
    yield from communication.time_in_short(comparison.time, LEDGER_ROWS)
    yield from communication.changes(comparison.collectives, LEDGER_ROWS)
    yield from config(comparison, 20 if public else 40, public)
    yield known_causes(comparison)
    texts = [public_caveat(one) if public else one.text for one in comparison.caveats]
    yield Bullets(texts, "Doubts")
    if not public:
        yield Bullets(comparison.to_collect(), "To learn more")


def verdict(comparison: Comparison) -> list[Paragraph]:
    first, *rest = comparison.verdict()
    return [Paragraph(strong(first)), *map(Paragraph, rest)]


def readings(comparison: Comparison, source: Callable[[Question], str] = lambda _: "") -> Table:
    rows = [
        [*reading, source(question) if number == 0 else ""]
        for question in comparison.questions
        for number, reading in enumerate(question.readings())
    ]
    notes = [note for question in comparison.questions for note in question.method()]
    if any(question.ratios_only and question.direction for question in comparison.questions):
        notes.append("Without a GPU, times and bytes are shares of the baseline's.")
    header = ["", prose(comparison.a.name), prose(comparison.b.name), "change", "measured with"]
    return Table(header, rows, note=" ".join(notes))


def config(comparison: Comparison, most: int, public: bool = True) -> Blocks:
    """What can affect the result comes first and is always shown; the rest fills up to `most`."""
    if not (rows := comparison.config):
        if rows is not None:
            text = "No argument or version differs, of those that both sides show."
            if hidden := not_compared(comparison.a.settings, comparison.b.settings):
                text += f" Stored without their secrets, and so not compared: {', '.join(hidden)}."
            yield Paragraph(text)
        return
    has_commands = all("given" in side.settings for side in (comparison.a, comparison.b))
    shown = most_telling(rows, most, has_commands)
    left_out = len(rows) - len(shown)
    yield Table(
        ["", prose(comparison.a.name), prose(comparison.b.name)],
        [config_line(public_row(row) if public else row) for row in shown],
        "Arguments and versions that differ",
        f"{left_out} more differ, or are listed by one side only. The JSON has all."
        * bool(left_out),
    )


def known_causes(comparison: Comparison) -> Bullets:
    names = {"A": comparison.a.name, "B": comparison.b.name}
    items = [
        words(
            "In {} (matching {}): {}. {}",
            prose(names[suspect.side]),
            joined(suspect.matched),
            link(prose(suspect.cause.title), suspect.cause.url),
            prose(suspect.cause.remedy),
        )
        for suspect in comparison.known_causes
    ]
    return Bullets(items, "Known causes that match (a match is not proof)")


def config_line(row: ConfigRow) -> list[object]:
    return [code(row.name), _value(row.a), _value(row.b)]


def _value(value: Value | None) -> str:
    if value is None or value is True:
        return "set" if value else "not set"
    text = " ".join(value) if isinstance(value, list) else str(value)
    return (text or "empty") if len(text) <= LONGEST_VALUE else f"...{text[-LONGEST_VALUE:]}"
