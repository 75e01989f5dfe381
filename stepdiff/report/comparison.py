"""The full report on two sides' own files, with the figures that a case's report has."""

from markupsafe import Markup

from stepdiff.analyze.comparison import SAME_MEMORY_WITHIN, Comparison, longest_series
from stepdiff.analyze.time.difference import timed
from stepdiff.analyze.time.ledger import folded_stacks
from stepdiff.analyze.units import Change, Deviation, Scale
from stepdiff.report import compare_words as words
from stepdiff.report.charts.curves import loss_chart
from stepdiff.report.labels import Label, world_words
from stepdiff.report.ledgers import Pair, memory_ledger_text, time_ledger_text
from stepdiff.report.publish import Document
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import code, count, link, listed, md, paragraphs, prose, small, table
from stepdiff.report.verdicts import Timed, steps_text, time_finding

A, B = Label("A", "baseline"), Label("B", "candidate")
CONFIG_ROWS = 200


def comparison_report(comparison: Comparison) -> Document:
    sheet = Sheet("compare")
    first, *rest = words.verdict(comparison)
    where = _where(comparison)
    suspects = [
        md("{} {}", prose(words.suspect_sentence(one)), link("Upstream", one.cause.url))
        for one in comparison.known_causes
    ]
    config = comparison.config and words.config_table(comparison.config, CONFIG_ROWS)
    sections = {
        "What makes this doubtful": _bullets(comparison.warnings),
        "Arguments and versions that differ": config and _table(config),
        "Known causes that match, as suspects": _bullets(suspects),
        "Step time": _steps(comparison, sheet, where),
        "Where the time goes": _time_ledger(comparison, sheet, where),
        "Where the memory goes": _memory_ledger(comparison, sheet, where),
        "Accuracy": _accuracy(comparison, sheet, where),
        "To learn more": _bullets(list(map(prose, comparison.to_collect))),
    }
    return sheet.document(
        paragraphs(
            md("# B against A"),
            listed([md("**{}**", first), *rest], " "),
            *(_table(found) for found in words.tables(comparison) if not found.title),
            small(where),
            *(md("## {}\n\n{}", title, text) for title, text in sections.items() if text),
        )
        + "\n"
    )


def _where(comparison: Comparison) -> str:
    facts = []
    for name, side in (("A", comparison.a), ("B", comparison.b)):
        places = {
            f"world {run.world}, {world_words(run.where, run.hardware.name)}, {run.date[:10]}"
            for run in side.runs
        }
        told = f" ({'; '.join(sorted(places))})" if places else ""
        facts.append(f"{name} is {side.path.resolve().name}{told}.")
    return " ".join(facts)


def _bullets(items: list[str] | list[Markup]) -> Markup:
    return listed((md("- {}", item) for item in items), "\n")


def _table(found: words.Table) -> Markup:
    name = code if found.title else str
    rows = ([name(first), *rest] for first, *rest in found.rows)
    return paragraphs(table(found.header, rows), found.note and small(found.note))


def _steps(comparison: Comparison, sheet: Sheet, where: str) -> Markup | None:
    if not (time := comparison.time):
        return None
    change = Change.of(time)
    arms = [
        Timed(A, [run.step_ms for run in timed(comparison.a.series)], None),
        Timed(B, [run.step_ms for run in timed(comparison.b.series)], change),
    ]
    scale = Scale("ms", time.a_ms if comparison.ratios_only else None)
    return steps_text(sheet, arms, scale, time_finding(A, B, change), where)


def _time_ledger(comparison: Comparison, sheet: Sheet, where: str) -> Markup | None:
    if not (ledger := comparison.time_ledger):
        return None
    time = comparison.time
    grew = ledger.gap_ms > 0 and (time is None or time.verdict == "slower")
    scale = Scale("ms", ledger.a.step_ms if comparison.ratios_only else None)
    steps = (time.a_ms, time.b_ms) if time else (None, None)
    stacks = folded_stacks(comparison.a.traces, comparison.b.traces, *steps)
    return time_ledger_text(sheet, ledger, Pair(A, B, scale, where, grew), stacks)


def _memory_ledger(comparison: Comparison, sheet: Sheet, where: str) -> Markup | None:
    if not (ledger := comparison.memory_ledger):
        return None
    grew = ledger.gap_bytes > SAME_MEMORY_WITHIN * ledger.a.peak_bytes
    scale = Scale("bytes", max(ledger.a.peak_bytes, 1) if comparison.ratios_only else None)
    return memory_ledger_text(sheet, ledger, Pair(A, B, scale, where, grew))


def _accuracy(comparison: Comparison, sheet: Sheet, where: str) -> Markup | None:
    found, a, b = comparison.accuracy, longest_series(comparison.a), longest_series(comparison.b)
    if not (found and a and b) or found.max_loss_deviation is None:
        return None
    title = (
        f"B's loss is within {Deviation(found.max_loss_deviation)} of A's,"
        f" over {count(found.iterations, 'logged iteration')}"
        if found.first_divergence is None
        else f"B's loss parts from A's at iteration {found.first_divergence}"
    )
    return sheet.figure("loss", loss_chart([(A, a), (B, b)], title, where))
