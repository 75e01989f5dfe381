"""The options that say what to measure, which several commands share."""

import argparse
from pathlib import Path
from typing import get_args

from stepdiff.case import Request, Selection, parse_request
from stepdiff.cli import VERSION_HELP
from stepdiff.records.questions import FLOOR
from stepdiff.records.run import Purpose


def add_request_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: every case of this project")
    add("--world", help="auto (the default), node, shared, solo or cpu")
    add("--depth", help="quick (the default), or full for every arm and sweep")
    add("--version", help=f"move every arm to this Megatron: {VERSION_HELP}")
    add("--baseline", metavar="VERSION", help="move the baseline of one case")
    add("--candidate", metavar="VERSION", help="move the candidate, and the arms that follow it")
    add("--bridge-version", metavar="VERSION", help="default: the installed Megatron-Bridge")
    add("--setting", action="append", default=[], help="only this setting; may be repeated")
    add("--arm", action="append", default=[], help="only this arm; may be repeated")
    add("--purpose", action="append", default=[], choices=get_args(Purpose), help="likewise")


def add_measuring_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--rounds", metavar="N", help="timing rounds; default: each case's own number")
    add("--timing-minutes", metavar="M", help="without a number of rounds, add more; default: 3")
    add("--remeasure", action="store_true", help="set this machine's finished runs aside first")
    add("--offline", action="store_true", help="use only what `stepdiff prepare` has cached")
    add("--data", type=Path, metavar="DIR", help="where the runs go; default: data/local")
    add("--archive", type=Path, metavar="FILE.tar.gz", help="also pack them, for `stepdiff keep`")


def request_from(arguments: argparse.Namespace) -> Request:
    given = vars(arguments)
    return parse_request(**{name: given.get(name) for name in Request.__struct_fields__})


def selection_from(arguments: argparse.Namespace, offline: bool = False) -> Selection:
    """Fingerprints come with the runs that they are judged by."""
    purposes = (*arguments.purpose, *(FLOOR if "fingerprints" in arguments.purpose else ()))
    return Selection(tuple(arguments.setting), tuple(arguments.arm), purposes, offline)
