"""What the collectives carry, and how long they take."""

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.collectives.question import BYTES, CollectiveRow, CollectivesQuestion
from stepdiff.analyze.time.question import TimeQuestion
from stepdiff.analyze.time.rank_waits import LABELS
from stepdiff.analyze.units import Share
from stepdiff.report.blocks import Blocks, Fold, Paragraph, Table
from stepdiff.report.labels import where
from stepdiff.report.sections.ledgers.table import calls
from stepdiff.report.text import code, prose, site

ROWS = 30
NOT_RECORDED = (
    "The calls and bytes of the collectives were not recorded on both sides. Profile and snapshot"
    " runs count them."
)


def section(findings: Findings) -> Blocks:
    if comparison := findings.compare():
        asked = comparison.collectives
        yield from map(Paragraph, asked.verdict())
        yield from counts(asked, where(findings.source_of(asked).set) if asked.runs else "")


def counts(asked: CollectivesQuestion, where: str = "") -> Blocks:
    if asked.difference is None:
        if asked.a.runs and asked.b.runs:
            yield Paragraph(NOT_RECORDED)
    elif not asked.difference:
        yield Paragraph(f"Neither side issues a collective in a step. {where}")
    else:
        yield _table(asked, asked.totals, "Collectives in a step", where=where)
        yield _table(asked, asked.difference, "By function", most=ROWS)


def changes(asked: CollectivesQuestion, most: int) -> Blocks:
    """Yield the collectives that differ, or their totals if none does."""
    if changed := [row for row in asked.difference or () if any(row.change)]:
        yield _table(asked, changed, "Collectives that differ, in a step", most, full_paths=True)
    elif asked.difference:
        yield _table(asked, asked.totals, "Collectives in a step, the same on both sides", most)
    else:
        yield from counts(asked)


def _table(
    asked: CollectivesQuestion,
    rows: list[CollectiveRow],
    title: str,
    most: int = ROWS,
    full_paths: bool = False,
    where: str = "",
) -> Table:
    largest = set(sorted(rows, key=lambda row: (row.size_of_change, row.bytes_b))[-most:])
    notes = {
        "Bytes are one rank's input, on the rank that passes most.": True,
        "They are those of the scaled-down model.": any(
            run.where.scale == "reduced" for run in asked.runs or ()
        ),
        "An all-to-all's can follow the routing of tokens.": any(
            row.kind.startswith("all_to_all") and row.change[0] for row in rows
        ),
        f"{len(rows) - most} more are in the JSON.": len(rows) > most,
        where: bool(where),
    }
    header = ["Function", "Collective", "Ranks", "Calls before", "Calls after"]
    return Table(
        [*header, "Bytes before", "Bytes after", "Change"],
        [
            [
                None if rows is asked.totals else (code if full_paths else site)(row.site),
                code(row.kind),
                row.ranks,
                *map(calls, (row.calls_a, row.calls_b)),
                *(str(BYTES(size)) for size in (row.bytes_a, row.bytes_b)),
                BYTES(row.change[0]).signed if row.change[0] else "",
            ]
            for row in rows
            if row in largest
        ],
        title,
        " ".join(note for note, holds in notes.items() if holds),
        names_last=rows is not asked.totals,
    )


def time_in_collectives(asked: TimeQuestion) -> Blocks:
    """Yield this time as a share of the profiled step, since profiling makes ranks wait."""
    ledger = asked.ledger
    if not ledger or not (ledger.a.communication or ledger.b.communication):
        return
    show = asked.scale.unit_for(ledger.a.profiled_ms).show
    rows = []
    for name, field in {
        "communicating": "own_ms",
        "waiting for a later rank": "waiting_ms",
        "communicating or waiting": "untold_ms",
    }.items():
        sides = [(getattr(s.communication, field, 0), s.profiled_ms) for s in (ledger.a, ledger.b)]
        if any(ms for ms, _ in sides):
            rows.append([name, *(x for ms, step in sides for x in (show(ms), Share(ms / step)))])
    yield Table(
        ["", prose(asked.a.name), "of its step", prose(asked.b.name), "of its step"],
        rows,
        "Time in collectives with no compute beside them, under the profiler",
        "A collective's shortest time over the ranks is its own; the rest is waiting. The ledger"
        " has only what of these holds up the step.",
    )


def time_in_short(asked: TimeQuestion, most: int) -> Blocks:
    """Yield the time in collectives. Their callers follow only if collectives are to blame."""
    yield from time_in_collectives(asked)
    if asked.ledger and any(row.site in LABELS for row in asked.ledger.suspects()[:most]):
        yield from time_by_function(asked, most)


def time_by_function(asked: TimeQuestion, most: int = ROWS) -> Blocks:
    if not (asked.ledger and any(asked.ledger.collectives_ms)):
        return
    a, b = asked.ledger.collectives_ms
    times = [(name, a.get(name, 0), b.get(name, 0)) for name in sorted(a | b)]
    times = sorted(times, key=lambda row: -abs(row[2] - row[1]))[:most]
    show = asked.scale.unit_for(max(max(row[1:]) for row in times)).show
    table = Table(
        ["Function", "Before", "After", "Change"],
        [[site(name), show(x), show(y), show(y - x, True)] for name, x, y in times],
        "Time in collectives by the function that issues them",
        "A rise beside a like fall is a collective that moved.",
        names_last=True,
    )
    yield Fold("Who issues the collectives", [table])
