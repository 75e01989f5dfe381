"""Step times, and their spread over the ranks."""

from functools import partial

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.findings import Findings, time_verdict_of, worth_showing
from stepdiff.analyze.readings import attempt
from stepdiff.analyze.time.difference import SAME_WITHIN
from stepdiff.analyze.time.ranks import rank_times, straggler
from stepdiff.analyze.units import Share
from stepdiff.case.load import CONTROL
from stepdiff.report.labels import arms_in_order, label, title, where
from stepdiff.report.sections.layers import layered
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import details, listed, md, paragraphs, render, small, table
from stepdiff.report.verdicts import Timed, steps_text, time_finding, time_verdict


def timing(findings: Findings, sheet: Sheet) -> Markup:
    def variants(runs: Evidence) -> list[str]:
        setting = [runs.set.setting] if runs.on_gpu else []
        return [*_timed_arms(runs), *setting, *time_verdict_of(runs)]

    return layered(worth_showing(findings.answering("time"), variants), partial(_timing, sheet))


def _timed_arms(runs: Evidence) -> list[str]:
    return [arm for arm in arms_in_order(runs) if attempt(runs.read.step_times, arm)]


def _timing(sheet: Sheet, runs: Evidence) -> Markup:
    arms = [
        Timed(
            label(runs, arm),
            [run.step_ms for run in runs.read.step_times(arm)],
            attempt(runs.time_change, arm, runs.baseline) if arm != runs.baseline else None,
        )
        for arm in _timed_arms(runs)
    ]
    a, b = label(runs, runs.baseline), label(runs, runs.candidate)
    place = where(runs.set, timed=True)
    finding = time_finding(a, b, runs.time_change(runs.candidate))
    iterations = runs.read.step_times(runs.candidate)[0].timed_iteration
    return render(
        "timing",
        verdict=time_verdict(a, b, runs.time_difference(runs.candidate), runs.ms),
        control=attempt(runs.time_change, CONTROL),
        steps=steps_text(sheet, arms, runs.ms, finding, place),
        first=int(iterations[0]),
        last=int(iterations[-1]),
        unit=runs.ms.unit_for(0),
        same_within=f"{SAME_WITHIN:.0%}",
        where=place,
    )


def ranks(findings: Findings, sheet: Sheet) -> Markup:
    sets = findings.having(lambda runs: (runs.ms, rank_times(runs, runs.candidate)))
    return layered(worth_showing(sets), _ranks)


def _ranks(runs: Evidence) -> Markup:
    sides = {arm: attempt(rank_times, runs, arm) for arm in (runs.baseline, runs.candidate)}
    findings, rows = [], []
    for arm, times in sides.items():
        if not times:
            continue
        steps = [rank.step_ms for rank in times]
        show = runs.ms.unit_for(max(steps)).show
        spread = md("the ranks' median steps run from {} to {}", show(min(steps)), show(max(steps)))
        if slow := straggler(times):
            who = md("**Rank {} on node {} is a straggler**", slow.rank, slow.node)
        elif all(rank.working is not None for rank in times):
            who = md("No rank straggles")
        else:
            who = md("Only a profile of every rank can show which one the others wait for")
        findings.append(md("- {}: {}. {}.", title(runs, arm), spread, who))
        rows += [
            [title(runs, arm), r.rank, r.node, show(r.step_ms), r.working and Share(r.working)]
            for r in times
        ]
    header = ["Arm", "Rank", "Node", "Median step", "Profiled time not spent waiting"]
    return paragraphs(
        listed(findings, "\n"),
        details("Every rank", table(header, rows)),
        small(where(runs.set, timed=True)),
    )
