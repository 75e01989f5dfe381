"""The sentences and tables that say how two sides differ, for a case and for two folders alike."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from stepdiff.analyze.interventions import SAME_PEAK_WITHIN
from stepdiff.analyze.time.difference import SAME_WITHIN, TimeDifference, summarize
from stepdiff.analyze.units import Change, Scale, Share
from stepdiff.records.log import Floats
from stepdiff.report.charts.time import steps_chart
from stepdiff.report.labels import Label
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import md, paragraphs, prose, table


class Timed(NamedTuple):
    arm: Label
    processes: list[Floats]
    change: Change | None  # from the baseline


def time_finding(a: Label, b: Label, change: Change) -> str:
    if change.verdict in ("slower", "faster"):
        more = "longer" if change.verdict == "slower" else "less time"
        return f"{b.title} takes {abs(change.value)} {more} for a step than {a.title}"
    if change.verdict == "same":
        return f"No difference in step time: {b.title} is within {SAME_WITHIN:.0%} of {a.title}"
    return f"No difference in step time is shown between {b.title} and {a.title}"


def time_verdict(a: Label, b: Label, difference: TimeDifference, scale: Scale) -> Markup:
    change = Change.of(difference)
    show = scale.unit_for(difference.a_ms).show
    figures = f"{show(difference.b_ms)} against {show(difference.a_ms)}, " * (not scale.baseline)
    return md("**{}**: {}.", prose(time_finding(a, b, change)), f"{figures}{change}")


def memory_finding(a: Label, b: Label, change: Share) -> str:
    if abs(change) <= SAME_PEAK_WITHIN:
        return (
            f"No difference in peak memory: {b.title} is within {SAME_PEAK_WITHIN:.0%} of {a.title}"
        )
    more = "more" if change > 0 else "less"
    return f"{b.title} needs {abs(change)} {more} memory at its peak than {a.title}"


def memory_verdict(a: Label, b: Label, a_bytes: float, b_bytes: float, scale: Scale) -> Markup:
    finding = prose(memory_finding(a, b, Share(b_bytes / max(a_bytes, 1) - 1)))
    if scale.baseline:
        return md("**{}**.", finding)
    show = scale.unit_for(max(a_bytes, b_bytes)).show
    return md("**{}**: {} allocated against {}.", finding, show(b_bytes), show(a_bytes))


def steps_text(sheet: Sheet, arms: Sequence[Timed], scale: Scale, title: str, where: str) -> Markup:
    show = scale.unit_for(summarize(arms[0].processes).median_ms).show

    def row(timed: Timed) -> list[object]:
        steps, change = summarize(timed.processes), timed.change
        return [
            timed.arm.text,
            steps.runs,
            show(steps.median_ms),
            show(steps.mean_ms),
            f"{show(steps.min_ms).removesuffix(' ms')} to {show(steps.max_ms)}",
            *((change.value.signed, interval(change), change.verdict) if change else ("", "", "")),
        ]

    header = ["Arm", "Runs", "Median", "Mean", "Range", "Change", "95% interval", "Verdict"]
    chart = steps_chart([(timed.arm, timed.processes) for timed in arms], scale, title, where)
    return paragraphs(sheet.figure("steps", chart), table(header, map(row, arms)))


def interval(change: Change) -> str | None:
    return change.interval if change.has_interval else None
