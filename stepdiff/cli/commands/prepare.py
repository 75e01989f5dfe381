"""stepdiff prepare: fill the cache, so that `stepdiff run --offline` needs no network."""

import argparse

from stepdiff.case import find_project, requested_cases
from stepdiff.cli.options import add_request_arguments, request_from, selection_from
from stepdiff.cli.output import print_json, print_text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_request_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: argparse.Namespace) -> int:
    from stepdiff.workflows.measure import prepare_case

    project, request = find_project(), request_from(arguments)
    overlays = {
        overlay
        for case in requested_cases(project, request)
        for overlay in prepare_case(project, case, request, selection_from(arguments))
    }
    if arguments.json:
        print_json({"cache": str(project.cache), "overlays": sorted(map(str, overlays))})
    else:
        print_text(
            f"{len(overlays)} overlays are ready. Take {project.cache} along with the project."
        )
    return 0
