"""Memory like for like, and beside what the model's shape predicts."""

from collections.abc import Sequence

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.findings import Findings, worth_showing
from stepdiff.analyze.readings import attempt
from stepdiff.analyze.units import Share
from stepdiff.report.labels import arms_in_order, label, title, where
from stepdiff.report.sections.layers import layered
from stepdiff.report.sheet import Sheet
from stepdiff.report.text import details, listed, md, paragraphs, small, table
from stepdiff.report.verdicts import memory_verdict

_SIDES = ("baseline", "candidate", "reference")


def memory(findings: Findings, sheet: Sheet) -> Markup:
    def variants(runs: Evidence) -> list[str]:
        is_full_size = runs.on_gpu and runs.set.world.scale == "full"
        return [*_measured(runs), runs.set.setting] if is_full_size else []

    return layered(worth_showing(findings.answering("memory"), variants), _memory)


def _measured(runs: Evidence) -> list[str]:
    return [arm for arm in arms_in_order(runs) if attempt(runs.peak, arm)]


def _memory(runs: Evidence) -> Markup:
    a, b = runs.baseline, runs.candidate
    unit = runs.bytes.unit_for(runs.peak(a))

    def row(arm: str) -> list[object]:
        by_rank, fullest = runs.read.memory_by_rank(arm), runs.read.memory(arm)
        peaks = {rank: reading.max_allocated_bytes for rank, reading in by_rank.items()}
        reserved = attempt(runs.reserved, arm)
        follows = runs.followed(arm)
        change = attempt(runs.peak_change, arm) if follows != a else None
        return [
            title(runs, arm),
            unit.show(runs.held(arm)),
            unit.show(runs.peak(arm)),
            reserved and unit.show(reserved),
            runs.peak_change(arm, a).signed if arm != a else "",
            change.signed if change is not None else "",
            *(
                [fullest.rank, peaks.get(0) and unit.show(peaks[0]), unit.show(min(peaks.values()))]
                if len(peaks) > 1
                else [None] * 3
            ),
        ]

    header = ["Arm", "Allocated between steps", "Peak allocated", "Peak reserved"]
    header += ["Peak against the baseline", "Against the arm it changes"]
    header += ["Worst rank", "Rank 0's peak", "Lowest peak"]
    iterations = sorted({runs.read.memory(arm).iteration for arm in _measured(runs)})
    notes = [
        f"Read at the end of step {iterations[0]} in every arm"
        if len(iterations) == 1
        else f"Not like for like: the arms were read after steps {iterations}",
        ", on the worst rank" * (runs.set.world.processes > 1),
        f", in {unit.label}" * bool(unit.whole),
    ]
    return paragraphs(
        memory_verdict(label(runs, a), label(runs, b), runs.peak(a), runs.peak(b), runs.bytes),
        table(header, map(row, _measured(runs))),
        small(f"{''.join(notes)}. {where(runs.set)}"),
    )


def expected(findings: Findings, sheet: Sheet) -> Markup:
    sets = findings.having(lambda runs: (runs.expected(runs.baseline), runs.held(runs.candidate)))
    sets.sort(
        key=lambda runs: (not runs.on_gpu, runs.set.world.scale != "full", -len(_sides(runs)))
    )
    return paragraphs(*map(_expected, sets[:1]))


def _sides(runs: Evidence) -> list[str]:
    return [arm for arm in _measured(runs) if runs.case.arms[arm].role in _SIDES]


def _expected(runs: Evidence) -> Markup:
    found = {arm: known for arm in _sides(runs) if (known := attempt(runs.expected_rows, arm))}
    unit = runs.bytes.unit_for(runs.peak(runs.baseline))
    sizes = [{row.item: row.bytes for row in rows.rows} for rows in found.values()]
    misses = [Share(runs.held(arm) / runs.expected(arm) - 1) for arm in found]
    rows: list[Sequence[object]] = [
        *(
            [item, *(unit.show(size[item]) if item in size else None for size in sizes)]
            for item in dict.fromkeys(item for size in sizes for item in size)
        ),
        [md("**expected**"), *(md("**{}**", unit.show(runs.expected(arm))) for arm in found)],
        [md("**measured**"), *(md("**{}**", unit.show(runs.held(arm))) for arm in found)],
        ["measured against expected", *(miss.signed for miss in misses)],
    ]
    arithmetic = [
        paragraphs(title(runs, arm), listed((md("- {}: {}", r.item, r.how) for r in e.rows), "\n"))
        for arm, e in found.items()
    ]
    return paragraphs(
        f"What is held between steps comes within {max(map(abs, misses))} of what the model's"
        " shape and the sharding predict.",
        table(["", *(title(runs, arm) for arm in found)], rows),
        small(
            f"{f'In {unit.label}. ' * bool(unit.whole)}Padding and library workspaces are not"
            f" predicted. {where(runs.set)}"
        ),
        details("The arithmetic", *arithmetic) if runs.on_gpu else "",
    )
