"""The reported figures, marked as quoted, beside ours; and how the set-ups differ."""

from collections.abc import Callable
from typing import NamedTuple

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence, NotTested
from stepdiff.analyze.findings import Findings
from stepdiff.analyze.time.difference import summarize
from stepdiff.analyze.units import Deviation, Share
from stepdiff.case.model import Quote
from stepdiff.report.labels import where
from stepdiff.report.sections.accuracy import reference_in
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import NOTHING, link, prose, render, table


class Figure(NamedTuple):
    name: str
    show: Callable[[float], str]
    ours: Callable[[Evidence, str], float]


def _step_figure(name: str, field: str) -> Figure:
    def ours(runs: Evidence, arm: str) -> float:
        runs.time_change(runs.candidate)  # the sides must have shared rounds
        return float(getattr(summarize([s.step_ms for s in runs.read.step_times(arm)]), field))

    return Figure(name, "{:,.1f} ms".format, ours)


def _memory_figure(name: str, field: str) -> Figure:
    def ours(runs: Evidence, arm: str) -> float:
        value = getattr(runs.read.memory_by_rank(arm).get(0), field, None)
        if not value or (field == "reserved_bytes" and not runs.on_gpu):
            raise NotTested(f"rank 0 has no {field}")
        return float(value)

    return Figure(name, lambda size: f"{size / 1e9:,.4f} GB", ours)


def _loss_deviation(runs: Evidence, arm: str) -> float:
    if (reference := reference_in(runs)) == runs.baseline:
        raise NotTested("the reference was not run")
    return runs.loss_deviation(arm, reference)


_FIGURES = {
    "median_ms": _step_figure("median step", "median_ms"),
    "mean_ms": _step_figure("mean step", "mean_ms"),
    "min_ms": _step_figure("shortest step", "min_ms"),
    "max_ms": _step_figure("longest step", "max_ms"),
    "allocated_bytes": _memory_figure("allocated", "allocated_bytes"),
    "max_allocated_bytes": _memory_figure("peak allocated", "max_allocated_bytes"),
    "reserved_bytes": _memory_figure("reserved", "reserved_bytes"),
    "memory": _memory_figure("memory (ours: peak allocated)", "max_allocated_bytes"),
    "max_loss_deviation": Figure("loss deviation", lambda x: str(Deviation(x)), _loss_deviation),
}


def upstream(findings: Findings, sheet: Sheet) -> Markup:
    reported = findings.case.upstream
    if not reported:
        return Markup()
    rows = [_row(findings, quote) for quote in reported.quotes]
    sources = dict.fromkeys(runs for _, runs in rows if runs)
    timed = [r for q, (_, r) in zip(reported.quotes, rows, strict=True) if q.figure.endswith("_ms")]
    header = ["Baseline to candidate", "Quoted", "Quoted change", "Ours", "Our change", "Our world"]
    return render(
        "upstream",
        upstream=reported,
        link=link(reported.name, reported.url),
        figures=table(header, (cells for cells, _ in rows)),
        sources=[where(runs.set, timed=runs in timed) for runs in sources],
    )


def _row(findings: Findings, quote: Quote) -> tuple[list[object], Evidence | None]:
    figure = _FIGURES.get(quote.figure)
    if not figure:
        quoted = _cells(quote.baseline, quote.candidate, "{:g}".format)
        return [prose(quote.figure), *quoted, None, None, None], None
    quoted = _cells(quote.baseline, quote.candidate, figure.show)

    def ours(runs: Evidence) -> tuple[float, float]:
        return figure.ours(runs, runs.baseline), figure.ours(runs, runs.candidate)

    runs = next(iter(findings.having(ours)), None)
    own = _cells(*ours(runs), figure.show) if runs else [None, None]
    if figure.ours is _loss_deviation:
        quoted[1] = own[1] = None  # the ratio of two roundings says nothing
    elif runs and not runs.on_gpu:
        own[0] = None
    return [figure.name, *quoted, *own, runs and runs.set.world.name], runs


def _cells(
    a: float | str | None, b: float | str | None, show: Callable[[float], str]
) -> list[str | None]:
    numbers = isinstance(a, float | int) and isinstance(b, float | int) and a
    words = [x if isinstance(x, str) else show(x) for x in (a, b) if x is not None]
    if numbers and " " in words[0]:
        words[0] = words[0].partition(" ")[0]  # the unit once is enough
    change = Share(float(b or 0) / float(a or 1) - 1).signed if numbers else None
    return [" to ".join(words) or NOTHING, change]
