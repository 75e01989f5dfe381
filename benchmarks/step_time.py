"""Scores what `stepdiff check` says of ten small slowdowns, and of forty pairs of equal sides.

    python benchmarks/step_time.py [NAME ...]

It needs the `cpu` environment and PyPI, keeps one core busy, and takes about 100 minutes.

Each plant in slowdowns/ adds 4.5% to 8.5% to a step of a two-layer GPT, as sized beforehand within
one process. It does its work in the function that it edits, or in a library that this calls. A
plant is reported if that function is the first that the summary names, as dearer, within three
minutes. A false alarm is a verdict of slower or faster for equal sides, or any function named. The
targets are nine plants, and at most four alarms.
"""

import multiprocessing
import os
import tempfile
import time
from email import message_from_string
from pathlib import Path

from msgspec.structs import replace
from results import Score, scores_of
from trace_diff import ranks_of

from stepdiff.analyze.case_results.findings import Findings
from stepdiff.analyze.time.question import TimeQuestion
from stepdiff.case import Project, Request
from stepdiff.case.load import load_case
from stepdiff.workflows.measure import Selection, checked_plan, measure_plan

HERE = Path(__file__).resolve().parent
PROJECT, REQUEST = Project(HERE.parent), Request(world="cpu")
PLANTS = {patch.stem: patch for patch in sorted((HERE / "slowdowns").glob("*.patch"))}
EQUAL_PAIRS = [f"equal-{number}" for number in range(1, 41)]
TIMING_MINUTES = 1.5
LIMIT_S = 180


def main() -> None:
    multiprocessing.Process(target=keep_a_core_busy, daemon=True).start()
    print_scores(scores_of(__doc__, [*PLANTS, *EQUAL_PAIRS], score))


def keep_a_core_busy() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    parent = os.getppid()
    while os.getppid() == parent:
        pass


def score(name: str, work: Path) -> Score:
    case, patch = load_case(HERE / "diagnosis_case"), PLANTS.get(name)
    arms = [
        case.baseline,
        replace(case.candidate, patches=(patch,) if patch else ()),
        replace(case.arms["control"], purposes=("profile",)),  # its clock has no say in a verdict
    ]
    case = replace(case, arms={arm.name: arm for arm in arms}, timing_minutes=TIMING_MINUTES)
    started = time.monotonic()
    plan = checked_plan(PROJECT, case, REQUEST, Selection(purposes=("timing", "profile")))
    runs = measure_plan(plan, case, work, remeasure=True).runs
    asked = Findings(PROJECT, case, REQUEST, only=runs).comparison_of().time
    assert asked.difference
    found = {
        "verdict": asked.difference.verdict,
        "change": round(asked.change, 4),
        "interval": [round(end, 4) for end in asked.interval or ()],
        "rounds": asked.difference.runs_a,
        "named": named_in_the_summary(asked),
        "seconds": round(time.monotonic() - started),
        "hardware": runs[0].run.hardware.name,
    }
    if not patch:
        return found
    site = message_from_string(patch.read_text())["Site"]
    with tempfile.TemporaryDirectory() as scratch:
        peer = ranks_of(site, asked.a.trace_files, asked.b.trace_files, Path(scratch))
    return found | {"site": site, "peer": peer._asdict()}


def named_in_the_summary(asked: TimeQuestion) -> dict[str, float]:
    """In the order that a reader meets them, each with its cost as a share of a step."""
    assert asked.ledger
    summary = " ".join(asked.where())
    rows = [row for sign in (1, -1) for row in asked.ledger.suspects(sign) if row.site in summary]
    rows.sort(key=lambda row: summary.index(row.site))
    return {str(row.site): round(row.cost_ms / asked.ledger.whole_a, 4) for row in rows}


def is_reported(plant: Score) -> bool:
    site, cost = next(iter(plant["named"].items()), ("", 0))
    in_time = plant["seconds"] <= LIMIT_S
    return site == plant["site"] and cost > 0 and plant["verdict"] != "faster" and in_time


def is_false_alarm(pair: Score) -> bool:
    return pair["verdict"] in ("slower", "faster") or bool(pair["named"])


def print_scores(scores: dict[str, Score]) -> None:
    plants = {name: one for name, one in scores.items() if name in PLANTS}
    pairs = {name: one for name, one in scores.items() if name not in PLANTS}
    alarms = {name: one for name, one in pairs.items() if is_false_alarm(one)}
    print(f"Reported: {sum(map(is_reported, plants.values()))} of {len(plants)}.")
    print(f"False alarms: {len(alarms)} of {len(pairs)}.\n")
    print("| Pair | The clock | Rounds | Named, with its cost | Minutes | HTA's ranks |")
    print("|---|---|--:|---|--:|--:|")
    for name, one in (plants | alarms).items():
        clock = "{}, {:+.0%} ({:+.0%} to {:+.0%})".format(
            one["verdict"], one["change"], *one["interval"]
        )
        named = (f"`{site.rpartition('/')[2]}` {cost:+.1%}" for site, cost in one["named"].items())
        peer = ", ".join(str(rank or "none") for rank in one.get("peer", {}).values())
        cells = name, clock, one["rounds"], ", ".join(named), f"{one['seconds'] / 60:.1f}", peer
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
