"""Who keeps the memory alive, beside the ledger of who allocated it."""

from stepdiff.analyze.ledger import REMAINDER
from stepdiff.analyze.memory.holders import HolderRow
from stepdiff.analyze.memory.question import MemoryQuestion
from stepdiff.report.blocks import Blocks, Table
from stepdiff.report.text import code, site

SLIGHT = 0.01  # of the largest change


def holders(question: MemoryQuestion, count: int) -> Blocks:
    """Yield a table of the paths that changed most either way, with the others as one row."""
    if not (question.ledger and (rows := question.ledger.holders)):
        return
    largest = max(abs(row.delta_bytes) for row in rows)
    named = (r for r in rows if r.path != REMAINDER and abs(r.delta_bytes) >= SLIGHT * largest)
    kept = sorted(named, key=lambda row: -abs(row.delta_bytes))[:count]
    kept.sort(key=lambda row: -row.delta_bytes)
    unit = question.scale.unit_for(largest)

    def line(row: HolderRow) -> list[object]:
        return [
            code(row.path) if row.is_path else row.path,
            unit.show(row.delta_bytes, True),
            unit.show(row.new_bytes, True) if row.new_bytes else "",
            unit.show(row.growth_b_bytes, True) if row.is_path and row.growth_b_bytes > 0 else "",
            site(row.site) if row.site else "",
        ]

    lines = list(map(line, kept))
    if len(kept) < len(rows):
        rest = question.ledger.gap - sum(row.delta_bytes for row in kept)
        lines.append(["all other paths", unit.show(rest, True), "", "", ""])
    yield Table(
        ["Path", "Change", "New", "Grew in the last step", "Allocated by"],
        lines,
        title="Peak memory by what holds it",
        note="New is the part of a change that did not just pass from another path to this one.",
        names_last=True,
    )
