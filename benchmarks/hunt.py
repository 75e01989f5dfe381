"""Follows Megatron-LM's main with four full-size workloads, and writes their jumps as one page.

    python benchmarks/hunt.py [NAME ...] [--from 0.14.0] [--to main]

The workloads are the settings of the case in hunt_project/. They run in the dry world, so no GPU is
needed. Repeat the command to resume. Without a NAME, only pages/megatron-main/ is written.

That page also has what `stepdiff explain` has answered in hunt_project/, the figures of
hunt_rises.py, and hunt_project/findings.md, which a model wrote after reading upstream.
"""

import json
import shutil
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

from stepdiff.case import Project, Request
from stepdiff.case.load import load_case
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.answer import EXPLAIN_FOLDER, load_answer
from stepdiff.records.recordings.timeline import HISTORY_FOLDER, load_timeline
from stepdiff.report.blocks import Block, Fold, Heading, Markdown, Table
from stepdiff.report.document import Document
from stepdiff.report.publish import publish
from stepdiff.report.search_answer import answer_blocks
from stepdiff.report.sections.digest import digest
from stepdiff.report.sections.history import charts
from stepdiff.search.history.follow import Range, follow_history

HERE = Path(__file__).resolve().parent
PROJECT = Project(HERE / "hunt_project")
RECORDS = PROJECT.root / "records"  # the histories and answers, without their many runs
CASE = load_case(PROJECT.cases / "hunt_case")
WORKLOADS = [name for name in CASE.settings if name != "full"]
SPACING = 100  # commits that touch what ran


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(WORKLOADS))
    parser.add_argument("--from", dest="first", default="0.14.0")
    parser.add_argument("--to", dest="last", default="main")
    asked = parser.parse_args()
    if unknown := set(asked.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(unknown)}")
    for name in asked.names:
        span = Range(
            tree=MEGATRON, first=asked.first, last=asked.last, setting=name, spacing=SPACING
        )
        follow_history(PROJECT, CASE, span, Request(world="dry"), PROJECT.local)
    for kind in (HISTORY_FOLDER, EXPLAIN_FOLDER):
        for record in (PROJECT.local / CASE.name / kind).glob("*.json"):
            shutil.copy(record, RECORDS / kind)
    print(publish(page(), Project(HERE.parent).pages / "megatron-main"))


def page() -> Document:
    """Chart the peak, and every other metric that has a jump."""
    stored = sorted(map(load_timeline, (RECORDS / HISTORY_FOLDER).iterdir()), key=lambda t: t.date)
    answers = list(map(load_answer, sorted((RECORDS / EXPLAIN_FOLDER).iterdir())))
    blocks: list[Block] = [
        Heading(1, "Megatron-LM's main, commit by commit"),
        Markdown((PROJECT.root / "findings.md").read_text()),
        on_the_gpu(),
    ]
    for name, timeline in {one.setting: one for one in stored}.items():
        shown = {"peak memory", *(metric for jump in timeline.jumps for metric in jump.changes)}
        figures = (one for metric, one in charts(timeline).items() if metric in shown)
        blocks += [Heading(2, name), *digest(timeline)]
        for one in (one for one in answers if one.setting == name and one.commit):
            blocks.append(Fold(f"The answer for {one.commit.name}", list(answer_blocks(one))))
        blocks += [replace(one, name=f"{name}-{one.name}") for one in figures]
    return Document(blocks, subjects=WORKLOADS)


def on_the_gpu() -> Table:
    scores = json.loads((HERE / "hunt_rises.json").read_text())
    predicted, measured = scores["predicted"]["bytes"], scores["measured"]["bytes"]
    rows = [
        [arm, *(f"{half[arm][key] / 2**30:.3f}" for key in own for half in (predicted, measured))]
        for arm, own in predicted.items()
    ]
    header = ["Arm", "Peak, predicted", "Measured", "Between steps, predicted", "Measured"]
    note = f"In GiB, as rank 0 of eight among fake peers, on {scores['measured']['hardware']}."
    return Table(header, rows, "The rises of llama3-8b-fsdp on a GPU", f"{note} Newest is 0.21.0.")


if __name__ == "__main__":
    main()
