"""Plants regressions in Megatron, one at a time, and scores the diagnosis. Prints Markdown.

    python benchmarks/diagnosis.py

It needs the `cpu` environment and PyPI, and takes about 40 minutes of one core.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from copy import copy
from datetime import UTC, datetime
from email import message_from_string
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import msgspec
from diagnosis_scores import Answer, PeerRow, Score, answer_of, peer_ranks, rank_in, totals
from msgspec.structs import astuple, replace
from speed import PEER
from uv import find_uv_bin

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.side import Side
from stepdiff.analyze.side_of_files import read_side
from stepdiff.case import Project, Request
from stepdiff.case.load import load_case
from stepdiff.records.run import StoredRun
from stepdiff.workflows.measure import plan_case, run_jobs

CASE = Path(__file__).resolve().with_name("diagnosis_case")
HALVES = ("tuning", "held-out")
PURPOSES = {"time": ("timing", "profile"), "memory": ("snapshot",)}
BASELINES = ("a1", "a2", "a3", "a4")  # four make six pairs
SUSPECTS_KEPT = 3
# By default it would read the first step alone, and round each call down by a microsecond.
TRACE_DIFF = """
import os, sys
os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
from hta.trace_diff import LabeledTrace, TraceDiff
a, b = LabeledTrace("a", trace_dir=sys.argv[1]), LabeledTrace("b", trace_dir=sys.argv[2])
table = TraceDiff.compare_traces(
    a, b, control_iteration=a.iterations(), test_iteration=b.iterations()
)
table[["a_total_duration", "b_total_duration"]].reset_index().to_json(sys.argv[3], orient="values")
"""


class Plant(NamedTuple):
    patch: Path
    quantity: str
    site: str  # the function whose body the patch changes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=HALVES, help="default: both")
    parser.add_argument("--work", type=Path, help="keep the runs here, and use them again")
    parser.add_argument("--no-score", action="store_true", help="only make the runs, in --work")
    parser.add_argument("--record", type=Path, metavar="FILE", help="also write the scores as JSON")
    arguments = parser.parse_args()
    if arguments.record and arguments.record.exists():
        parser.error(f"{arguments.record} exists, and a recorded result is never replaced")
    if arguments.no_score and not arguments.work:
        parser.error("--no-score needs --work")
    halves = [arguments.half] if arguments.half else HALVES
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        runs = {half: measure(half, work) for half in halves}
        if arguments.no_score:
            return
        scores = [
            score(plant, pair, runs[half], work)
            for half in halves
            for plant, pair in paired(plants_in(half))
        ]
    if arguments.record:
        record(scores, runs[halves[0]][0], arguments.record)
    print_scores(scores)


def plants_in(half: str) -> list[Plant]:
    patches = sorted((CASE / "plants" / half).glob("*.patch"))
    headers = [message_from_string(patch.read_text()) for patch in patches]
    return [Plant(p, h["Quantity"], h["Site"]) for p, h in zip(patches, headers, strict=True)]


def paired(plants: list[Plant]) -> Iterator[tuple[Plant, tuple[str, str]]]:
    """Each plant gets a pair of baselines that no other plant of its quantity has."""
    for quantity in PURPOSES:
        alike = [plant for plant in plants if plant.quantity == quantity]
        yield from zip(alike, list(combinations(BASELINES, 2))[: len(alike)], strict=True)


def measure(half: str, work: Path) -> list[StoredRun]:
    """One case, whose arms are the plants with the baselines spread among them."""
    case = load_case(CASE)
    arms = [
        replace(
            case.candidate,
            name=plant.patch.stem,
            patches=(plant.patch,),
            purposes=PURPOSES[plant.quantity],
        )
        for plant in sorted(plants_in(half), key=lambda plant: plant.quantity != "time")
    ]
    for number, name in enumerate(BASELINES):
        arms.insert(3 * number, replace(case.baseline, name=name))
    case = replace(case, name=half, arms={arm.name: arm for arm in arms})
    jobs = plan_case(Project(CASE.parents[1]), case, Request(world="cpu"))
    runs = run_jobs(jobs, case, work / "runs", remeasure=False)
    for stored in runs:
        if not stored.run.ok:
            sys.exit(f"{stored.folder}: {stored.run.status}. {stored.run.error}")
    return runs


def score(plant: Plant, pair: tuple[str, str], runs: list[StoredRun], work: Path) -> Score:
    wanted = [stored for stored in runs if stored.run.purpose in PURPOSES[plant.quantity]]
    a, again, b = (
        [stored.folder for stored in wanted if stored.run.arm == arm]
        for arm in (*pair, plant.patch.stem)
    )
    side_a, side_again, side_b = map(side_of, (a, again, b))
    # As in a report, the second baseline's profile tells the ledger what noise is.
    with_control = copy(side_a)
    with_control.control = side_again
    planted = answer_of(Comparison(with_control, side_b), plant.quantity)
    unchanged = answer_of(Comparison(side_a, side_again), plant.quantity)
    return Score(
        plant=plant.patch.stem,
        quantity=plant.quantity,
        site=plant.site,
        rank=rank_in(planted.suspects, plant.site),
        planted=replace(planted, suspects=planted.suspects[:SUSPECTS_KEPT]),
        unchanged=replace(unchanged, suspects=unchanged.suspects[:SUSPECTS_KEPT]),
        peer=peer_ranks(peer_table(a, b, work), plant.site) if plant.quantity == "time" else None,
    )


def side_of(folders: list[Path]) -> Side:
    with tempfile.TemporaryDirectory() as scratch:
        return read_side(linked(Path(scratch, "side"), folders), "A")


def peer_table(a: list[Path], b: list[Path], work: Path) -> list[PeerRow]:
    uv, peer = find_uv_bin(), work / "peer"
    if not peer.exists():
        subprocess.run([uv, "venv", "-q", "--python", sys.executable, peer], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", peer, PEER], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        sides = [
            linked(Path(scratch, name), [trace for run in side for trace in run.glob("trace.*")])
            for name, side in (("a", a), ("b", b))
        ]
        table = Path(scratch, "table.json")
        command = [peer / "bin/python", "-c", TRACE_DIFF, *sides, table]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(f"{PEER} failed:\n{done.stderr[-2000:]}")
        return json.loads(table.read_text())


def linked(folder: Path, paths: list[Path]) -> Path:
    folder.mkdir()
    for path in paths:
        (folder / path.name).symlink_to(path)
    return folder


def record(scores: list[Score], example: StoredRun, path: Path) -> None:
    describe = ["git", "-C", CASE, "rev-parse", "--short", "HEAD"]
    result = {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "commit": subprocess.run(describe, capture_output=True, text=True).stdout.strip(),
        "hardware": example.run.hardware,
        "versions": example.run.versions,
        "peer": PEER,
        "scores": scores,
    }
    path.write_bytes(msgspec.json.format(msgspec.json.encode(result), indent=1) + b"\n")


def print_scores(scores: Sequence[Score]) -> None:
    print("| | time | memory |\n|---|--:|--:|")
    for line, (time, memory) in totals(scores).items():
        print(f"| {line} | {time} | {memory} |")
    print("\n| plant | planted function | measured | rank | HTA's ranks | A against A |")
    print("|---|---|---|--:|--:|---|")
    for one in scores:
        peer = ", ".join(str(rank or "none") for rank in astuple(one.peer)) if one.peer else ""
        site = one.site.rpartition("/")[2]
        cells = one.plant, f"`{site}`", shown(one.planted), one.rank or "none", peer
        print("|", " | ".join(map(str, (*cells, shown(one.unchanged)))), "|")


def shown(said: Answer) -> str:
    interval = " ({:+.1%} to {:+.1%})".format(*said.interval) if said.interval else ""
    return f"{said.verdict}, {said.change:+.1%}{interval}"


if __name__ == "__main__":
    main()
