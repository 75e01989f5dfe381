"""stepdiff read FILE"""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="its kind is told from its content")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(arguments: Namespace) -> int:
    # Imported here, so that --help does not wait for numpy, whose BLAS threads would only idle.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from stepdiff.cli.output import print_json, print_text
    from stepdiff.read.kind import read_file
    from stepdiff.report.read_output import reading_json, reading_text

    record = read_file(arguments.file)
    if arguments.json:
        print_json(reading_json(record))
    else:
        print_text(reading_text(record))
    return 0
