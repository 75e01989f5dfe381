"""Step times, and their spread over the ranks."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.evidence import Evidence, attempt
from stepdiff.analyze.time.difference import SAME_WITHIN, summarize, timed
from stepdiff.analyze.time.question import TimeQuestion
from stepdiff.analyze.time.ranks import rank_times, straggler
from stepdiff.analyze.units import Change, Share
from stepdiff.case.load import CONTROL
from stepdiff.report.blocks import Blocks, Bullets, Fold, Paragraph, Table, small
from stepdiff.report.charts.time import steps_chart
from stepdiff.report.labels import Label, arms_in_order, label, title, where
from stepdiff.report.sections.sets import each_set
from stepdiff.report.text import prose, strong, words


class Timed(NamedTuple):
    arm: Label
    question: TimeQuestion  # the baseline against it


def timing(findings: Findings) -> Blocks:
    def variants(runs: Evidence) -> list[object]:
        verdict = {(runs.compare().time.direction,)} - {("unsure",)}
        return [*_timed_arms(runs), *([runs.set.setting] if runs.on_gpu else []), *verdict]

    return each_set(findings.answering("time"), partial(_timing, findings), variants)


def _timed_arms(runs: Evidence) -> list[str]:
    return [arm for arm in arms_in_order(runs)[1:] if attempt(runs.time_change, arm, runs.baseline)]


def _timing(findings: Findings, runs: Evidence) -> Blocks:
    if not (control := attempt(runs.time_change, CONTROL)):
        yield Paragraph("There is no control, so nothing shows how far two baseline runs differ.")
    elif control.verdict in ("slower", "faster"):
        yield Paragraph(f"The baseline differs from itself by {control}.", "warning")
    arms = [
        Timed(label(findings, runs, arm), runs.compare(b=arm).time) for arm in _timed_arms(runs)
    ]
    yield from steps(
        label(findings, runs, runs.baseline), runs.compare().time, arms, where(runs.set)
    )


def steps(baseline: Label, asked: TimeQuestion, others: Sequence[Timed], where: str) -> Blocks:
    time = asked.difference
    assert time
    show = asked.scale.unit_for(time.a_ms).show
    sides = [(baseline, asked.a), *((arm, question.b) for arm, question in others)]
    processes = [(arm, [run.step_ms for run in timed(side.series)]) for arm, side in sides]
    differences = [question.difference for _, question in others if question.difference]
    figures = [(time.a_ms, "", "", "")]
    for one, change in zip(differences, map(Change.of, differences), strict=True):
        figures.append((one.b_ms, change.value.signed, change.interval, change.verdict))
    rows = []
    for (arm, runs), (typical, *verdict) in zip(processes, figures, strict=True):
        pooled = summarize(runs)
        spread = f"{show(pooled.min_ms).removesuffix(' ms')} to {show(pooled.max_ms)}"
        rows.append(
            [prose(arm.title), len(runs), show(typical), show(pooled.mean_ms), spread, *verdict]
        )
    yield steps_chart(processes, asked.scale, next(asked.verdict()).rstrip("."), where)
    yield Table(
        ["", "Runs", "Median", "Mean", "Range", "Change", "95% interval", "Verdict"],
        rows,
        note="The median is each run's, averaged over the runs; start-up is left out. A change is"
        f" against the first row. Same means that its interval lies within {SAME_WITHIN:.0%}.",
    )


def ranks(findings: Findings) -> Blocks:
    return each_set(
        findings.having(lambda runs: (runs.ms, rank_times(runs, runs.candidate))), _ranks
    )


def _ranks(runs: Evidence) -> Blocks:
    found, rows = [], []
    for arm in (runs.baseline, runs.candidate):
        if not (times := attempt(rank_times, runs, arm)):
            continue
        ms = [rank.step_ms for rank in times]
        show = runs.ms.unit_for(max(ms)).show
        who: object = "Only a profile of every rank can show which one the others wait for"
        if slow := straggler(times):
            who = strong(f"Rank {slow.rank} on node {slow.node} is a straggler")
        elif all(rank.working is not None for rank in times):
            who = "No rank straggles"
        spread = f"the ranks' median steps run from {show(min(ms))} to {show(max(ms))}"
        found.append(words("{}: {}. {}.", title(runs, arm), spread, who))
        rows += [
            [title(runs, arm), r.rank, r.node, show(r.step_ms), r.working and Share(r.working)]
            for r in times
        ]
    yield Bullets(found)
    header = ["", "Rank", "Node", "Median step", "Profiled time not spent waiting"]
    yield Fold("Every rank", [Table(header, rows)])
    yield small(where(runs.set))
