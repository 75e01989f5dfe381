"""What a comparison says, as sentences and tables that any format can lay out."""

from typing import NamedTuple

from stepdiff.analyze.comparison import SAME_MEMORY_WITHIN, Comparison, failure
from stepdiff.analyze.config import ConfigRow
from stepdiff.analyze.known_causes import Suspect
from stepdiff.analyze.memory.ledger import MemoryLedger
from stepdiff.analyze.time.difference import SAME_WITHIN, TimeDifference
from stepdiff.analyze.time.ledger import TimeLedger
from stepdiff.analyze.units import Scale, Share
from stepdiff.records.launch import Value

LEDGER_ROWS = 8
LONGEST_VALUE = 60


class Table(NamedTuple):
    """Cells are plain text. The first column holds names from the user's code or arguments."""

    title: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    note: str = ""


def verdict(comparison: Comparison) -> list[str]:
    """The answer, a sentence for each quantity."""
    sides = (("A", comparison.a), ("B", comparison.b))
    sentences = [f"A run of {name} {how}." for name, side in sides if (how := failure(side))]
    if comparison.time:
        sentences.append(_time_verdict(comparison.time))
    if memory := comparison.memory:
        change = memory.change
        sentences.append(
            f"B's peak memory is {Share(abs(change))} {'higher' if change > 0 else 'lower'}."
            if abs(change) > SAME_MEMORY_WITHIN
            else f"Peak memory is the same, within {SAME_MEMORY_WITHIN:.0%}."
        )
    if comparison.accuracy and comparison.accuracy.first_divergence is not None:
        sentences.append(f"The losses part at iteration {comparison.accuracy.first_divergence}.")
    sentences += _first_suspects(comparison)
    if sentences:
        return sentences
    if comparison.config is not None:
        return [f"No measurements to compare; {len(comparison.config)} setting(s) differ."]
    return ["No verdict: these files do not measure time or memory on both sides."]


def _time_verdict(time: TimeDifference) -> str:
    if time.verdict == "same":
        return f"Step time is the same, within {SAME_WITHIN:.0%}."
    if time.verdict == "unsure":
        return f"Unsure about step time: {Share(time.change).signed} could be noise."
    direction = "more" if time.change > 0 else "less"
    return f"B is {time.verdict}: its step takes {Share(abs(time.change))} {direction} time."


def _first_suspects(comparison: Comparison) -> list[str]:
    sentences = []
    time, memory = comparison.time, comparison.memory
    suspects = comparison.time_ledger.suspects() if comparison.time_ledger else []
    if suspects and (time is None or time.verdict == "slower"):
        sentences.append(f"First suspect for time: {suspects[0].site}.")
    if comparison.memory_ledger and memory and memory.change > SAME_MEMORY_WITHIN:
        sentences.append(f"First suspect for memory: {comparison.memory_ledger.rows[0].site}.")
    return sentences


def tables(comparison: Comparison) -> list[Table]:
    """The figures and the ledgers."""
    found = [_figures(comparison)]
    if comparison.time_ledger:
        found.append(_time_table(comparison.time_ledger, comparison.ratios_only))
    if comparison.memory_ledger:
        found.append(_memory_table(comparison.memory_ledger, comparison.ratios_only))
    return [table for table in found if table.rows]


def _figures(comparison: Comparison) -> Table:
    rows: list[tuple[str, ...]] = []
    notes = []
    if time := comparison.time:
        unit = Scale("ms", time.a_ms if comparison.ratios_only else None).unit_for(time.a_ms)
        change = Share(time.change).signed
        if interval := time.change_interval:
            change += f" (95%: {Share(interval[0]).signed} to {Share(interval[1]).signed})"
        rows.append(("median step", unit.show(time.a_ms), unit.show(time.b_ms), change))
        notes.append(
            f"Time is compared within each of {time.runs_a} rounds."
            if time.method == "paired"
            else f"Time is from {time.runs_a} run(s) of A and {time.runs_b} of B."
        )
    if memory := comparison.memory:
        whole = memory.a_bytes if comparison.ratios_only else None
        unit = Scale("bytes", whole or None).unit_for(memory.a_bytes)
        sizes = [("peak allocated", memory.a_bytes, memory.b_bytes)]
        if (a := memory.a) and (b := memory.b):
            sizes.append(("allocated", a.allocated_bytes, b.allocated_bytes))
            sizes.append(("reserved", a.reserved_bytes or 0, b.reserved_bytes or 0))
            if a.iteration == b.iteration:
                notes.append(f"Memory is the fullest rank's after iteration {a.iteration}.")
        rows += [
            (name, unit.show(x), unit.show(y), Share(y / x - 1).signed)
            for name, x, y in sizes
            if x and y
        ]
    if accuracy := comparison.accuracy:
        for name, largest in (
            ("loss", accuracy.max_loss_deviation),
            ("grad norm", accuracy.max_grad_norm_deviation),
        ):
            if largest is not None:
                rows.append((name, "", "", f"up to {largest * 100:.3g}%" if largest else "equal"))
    if any(series.restored for series in comparison.a.series + comparison.b.series):
        notes.append("A second line that averaged in the first step was corrected.")
    return Table("", ("", "A", "B", "change"), rows, " ".join(notes))


def _time_table(ledger: TimeLedger, ratios_only: bool) -> Table:
    rows = ledger.largest(LEDGER_ROWS)
    scale = Scale("ms", ledger.a.step_ms if ratios_only else None)
    unit = scale.unit_for(max(abs(row.delta_ms) for row in rows))
    return Table(
        f"Time by function, adding up to {unit.show(ledger.gap_ms, signed=True)} a step",
        ("site", "change", "calls in A", "calls in B", ""),
        [
            (
                row.site,
                unit.show(row.delta_ms, signed=True),
                *(
                    f"{n:,.6g}" if row.calls_a or row.calls_b else ""
                    for n in (row.calls_a, row.calls_b)
                ),
                "noise" if row.noise else row.library_call[:LONGEST_VALUE],
            )
            for row in rows
        ],
    )


def _memory_table(ledger: MemoryLedger, ratios_only: bool) -> Table:
    kept = sorted(ledger.rows, key=lambda row: -abs(row.delta_bytes))[:LEDGER_ROWS]
    scale = Scale("bytes", (ledger.a.peak_bytes or None) if ratios_only else None)
    unit = scale.unit_for(kept[0].delta_bytes if kept else 0)
    rows: list[tuple[str, ...]] = [
        (row.site, unit.show(row.delta_bytes, signed=True), row.change)
        for row in ledger.rows
        if row in kept
    ]
    if others := len(ledger.rows) - len(kept):
        rest = ledger.gap_bytes - sum(row.delta_bytes for row in kept)
        rows.append((f"({others} other sites)", unit.show(rest, signed=True), ""))
    title = f"Peak memory by function, adding up to {unit.show(ledger.gap_bytes, signed=True)}"
    return Table(title, ("site", "change", ""), rows)


def config_table(config: list[ConfigRow], most: int) -> Table:
    """If there are too many, those that only one version has go first: a release adds hundreds."""
    shown = [row for row in config if row.origin != "resolved" or None not in (row.a, row.b)]
    shown = config if len(config) <= most else shown
    notes = []
    if one_sided := len(config) - len(shown):
        notes.append(f"{one_sided} more are listed by one side only.")
    if len(shown) > most:
        notes.append(f"{len(shown) - most} more differ; --json lists all.")
    rows: list[tuple[str, ...]] = [(row.name, _value(row.a), _value(row.b)) for row in shown[:most]]
    return Table("Arguments and versions that differ", ("", "A", "B"), rows, " ".join(notes))


def suspect_sentence(suspect: Suspect) -> str:
    return (
        f"In {suspect.side} (matching {', '.join(suspect.matched)}): {suspect.cause.title}. "
        f"{suspect.cause.remedy}"
    )


def _value(value: Value | None) -> str:
    if value is None or value is True:
        return "set" if value else "not set"
    text = " ".join(value) if isinstance(value, list) else str(value)
    return (text or "empty") if len(text) <= LONGEST_VALUE else f"...{text[-LONGEST_VALUE:]}"
