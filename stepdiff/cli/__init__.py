"""The command line: runs the chosen command, and turns an error into one line and a status."""

import argparse
import importlib
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NoReturn

from stepdiff.cli.output import print_note
from stepdiff.records.errors import InputError
from stepdiff.records.secrets import learn, redact

COMMANDS = {
    "read": "show what a log, trace, snapshot or launch script holds",
    "compare": "compare two runs, or two folders of runs",
    "check": "run two versions of a script or a case, and compare them",
    "explain": "find the edit or setting that makes a candidate worse or better, and prove it",
    "profile": "show where one version's memory, work and time go, and whether it fits",
    "doctor": "say what would run here, for how long, and what stands in the way",
    "run": "measure cases on this machine",
    "prepare": "build the Megatron versions that cases need, for an offline machine",
    "keep": "add measured runs to the recorded ones in data/",
    "bisect": "find the version at which time, memory, work, accuracy or status changes",
    "history": "follow a range of commits, and find every one at which memory or work jumps",
    "new": "make a runnable copy of the investigation",
}
_EXTRAS = {
    "run": ("packaging", "portalocker", "psutil", "tqdm"),
    "report": ("jinja2", "markdown_it", "markupsafe", "matplotlib", "pandas", "PIL", "seaborn"),
}
WORLD_HELP = "auto (the default), node, shared, solo, dry or cpu"
VERSION_HELP = "PATH[@REF], URL[@REF], NAME==RELEASE, or a release or ref of Megatron"
CRASHED = 70  # EX_SOFTWARE. Python's own status for a traceback, 1, is the gate's for "fails".


def main(argv: Sequence[str] | None = None) -> int:
    try:
        learn(words := list(sys.argv[1:] if argv is None else argv))
        arguments = _parse(words)
        with ExitStack() as arguments.cleanup:
            return arguments.run(arguments)
    except InputError as error:
        print_note(str(error))
        return 2
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if not (extra := next((name for name, held in _EXTRAS.items() if package in held), "")):
            return _crashed()
        print_note(f"this needs {package}: install stepdiff[{extra}]")
        return 2
    except KeyboardInterrupt:
        print_note("interrupted. Finished runs are kept; rerun to resume.")
        return 130
    except Exception:
        return _crashed()


def _crashed() -> int:
    print_note(f"crashed. This is a fault in stepdiff, and no verdict.\n{traceback.format_exc()}")
    return CRASHED


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(redact(message))  # it may quote an argument


def _parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="stepdiff", description="Why is version B slower or bigger than version A?"
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if words[:1] == [name]:  # importing only the chosen command keeps start-up quick
            module = importlib.import_module(f"stepdiff.cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
            if "--" in words and command.get_default("command") is not None:
                command.set_defaults(command=words[words.index("--") + 1 :])
                words = words[: words.index("--")]
    return parser.parse_args(words)
