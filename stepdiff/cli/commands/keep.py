"""stepdiff keep: add measured runs to the recorded ones in data/."""

import argparse
from pathlib import Path

from stepdiff.case import find_project
from stepdiff.cli.output import print_json, print_text
from stepdiff.workflows.keep import keep_runs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="*",
        type=Path,
        metavar="SOURCE",
        help="an archive from `stepdiff run --archive`, or a folder; default: data/local",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    project = find_project()
    sources = arguments.sources or [project.local]
    kept = [keep_runs(source, project.data) for source in sources]
    added = [str(folder) for each in kept for folder in each.added]
    skipped = [name for each in kept for name in each.skipped]
    if arguments.json:
        print_json({"added": added, "skipped": skipped})
        return 0
    print_text(f"{len(added)} runs added to {project.data}")
    if skipped:
        print_text(f"{len(skipped)} skipped: their ranks were to have a GPU each, and shared one")
    return 0
