"""The full report on two sides' own files, with the figures that a case's report has."""

from collections.abc import Iterator
from dataclasses import replace

from stepdiff.analyze.comparison import Comparison
from stepdiff.report import summary
from stepdiff.report.blocks import Block, Bullets, Figure, Heading, small, under
from stepdiff.report.document import Document
from stepdiff.report.labels import Label, world_words
from stepdiff.report.ledger_table import ledger_table
from stepdiff.report.sections import communication, ledgers, numbers
from stepdiff.report.sections.accuracy import losses
from stepdiff.report.sections.timing import Timed, steps
from stepdiff.report.text import prose

NAME = "compare"
CONFIG_ROWS = 200


def comparison_report(comparison: Comparison) -> Document:
    time, memory = comparison.time, comparison.memory
    pair = ledgers.Pair(
        Label("A", "baseline"), Label("B", "candidate"), " ".join(_where(comparison)), files_as=NAME
    )
    blocks: list[Block] = [
        Heading(1, "B against A"),
        *summary.verdict(comparison),
        summary.readings(comparison),
        small(pair.where),
        Bullets([caveat.text for caveat in comparison.caveats], "Doubts"),
        *summary.config(comparison, CONFIG_ROWS, public=False),
        summary.known_causes(comparison),
    ]
    if time.difference:
        blocks += under(2, "Step time", steps(pair.a, time, [Timed(pair.b, time)], pair.where))
    blocks += under(2, "Where the time goes", ledgers.time_ledger(time, pair))
    if comparison.timers.ledger:
        blocks += under(2, "Where the time goes", [ledger_table(comparison.timers, ledgers.ROWS)])
    blocks += under(2, "Collectives", communication.counts(comparison.collectives))
    held = [*ledgers.memory_over_a_step(memory, pair), *ledgers.memory_ledger(memory, pair)]
    blocks += under(2, "Where the memory goes", held)
    asked = comparison.accuracy
    along = [*numbers.along_the_model(asked, pair.b, pair.where), *numbers.ledger(asked)]
    blocks += under(2, "Accuracy", [*along, *losses(pair.a, [(pair.b, asked)], pair.where)])
    blocks += under(2, "To learn more", [Bullets(list(map(prose, comparison.to_collect())))])
    named = [replace(b, name=f"{NAME}-{b.name}") if isinstance(b, Figure) else b for b in blocks]
    return Document(named, subjects=[NAME])


def _where(comparison: Comparison) -> Iterator[str]:
    for side in (comparison.a, comparison.b):
        places = {f"{world_words(r.where, r.hardware.name)}, {r.date[:10]}" for r in side.runs}
        told = f" ({'; '.join(sorted(places))})" if places else ""
        yield f"{side.name} is {side.folder}{told}."
