"""stepdiff keep: add measured runs to the recorded ones in data/."""

import argparse
from pathlib import Path

from stepdiff.case import find_project
from stepdiff.cli.output import print_json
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
    added = [folder for source in sources for folder in keep_runs(source, project.data)]
    if arguments.json:
        print_json({"added": [str(folder) for folder in added]})
    else:
        print(f"{len(added)} runs added to {project.data}")
    return 0
