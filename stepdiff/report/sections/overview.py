"""The gap, and one figure of every arm on the case's question."""

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.findings import Findings
from stepdiff.analyze.interventions import direction, interventions, share_from_baseline
from stepdiff.analyze.readings import attempt
from stepdiff.report.charts.memory import peaks_chart
from stepdiff.report.charts.time import changes_chart
from stepdiff.report.labels import arms_in_order, label, where
from stepdiff.report.sheet import Chart, Sheet
from stepdiff.report.text import link, md, paragraphs, prose
from stepdiff.report.verdicts import memory_finding, time_finding


def overview(findings: Findings, sheet: Sheet) -> Markup:
    upstream = findings.case.upstream
    chart = _time_chart if findings.case.question == "time" else _memory_chart
    return paragraphs(
        *(sheet.figure("answer", chart(runs)) for runs in findings.answering()[:1]),
        upstream
        and md("Reported in {}. {}", link(upstream.name, upstream.url), prose(upstream.summary)),
    )


def _time_chart(runs: Evidence) -> Chart:
    changes = {
        arm: change
        for arm in arms_in_order(runs)[1:]
        if (change := attempt(runs.time_change, arm, runs.baseline))
    }
    a, b = label(runs, runs.baseline), label(runs, runs.candidate)
    title = time_finding(a, b, changes[runs.candidate]) + _best(runs)
    rows = [(label(runs, arm), change) for arm, change in changes.items()]
    return changes_chart(rows, title, where(runs.set, timed=True))


def _memory_chart(runs: Evidence) -> Chart:
    arms = [arm for arm in arms_in_order(runs) if attempt(runs.peak, arm)]
    a, b = label(runs, runs.baseline), label(runs, runs.candidate)
    title = memory_finding(a, b, runs.peak_change(runs.candidate)) + _best(runs)
    rows = [(label(runs, arm), runs.held(arm), runs.peak(arm)) for arm in arms]
    return peaks_chart(rows, runs.bytes, title, where(runs.set))


def _best(runs: Evidence) -> str:
    """The interventions that end at the baseline or below it."""
    arms = [arm.name for arm in interventions(runs) if arm.follows != runs.baseline]
    ends = {arm: attempt(direction, runs, arm, runs.baseline) for arm in arms}
    if direction(runs, runs.candidate) != "up":
        return ""
    below = [share_from_baseline(runs, arm) for arm, end in ends.items() if end == "down"]
    if below:
        return f"; the best intervention, {abs(min(below))} less"
    return "; an intervention closes the gap" if "none" in ends.values() else ""
