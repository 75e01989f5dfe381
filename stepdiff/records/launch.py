"""What a launch script, or a file that goes with one, gives the training script."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

Value = str | bool | list[str]  # True for a bare flag

SHELL_SUFFIXES = {".sh", ".bash", ".slurm", ".sbatch", ".sub"}
YAML_SUFFIXES = {".yaml", ".yml"}

_KEY = re.compile(r"\+*[A-Za-z_][\w.]*")


class LaunchScript(Struct):
    arguments: dict[str, Value]  # by flag, without its dashes
    unresolved: list[str] = []  # variables with no known value; they stay as ${NAME}
    script: str = ""
    words: list[str] = []  # all that follow the script, in order
    launcher: dict[str, Value] = {}  # torchrun's own flags
    exported: dict[str, str] = {}  # the variables that the command inherits, secrets included
    directory: str = ""  # where its `cd` commands lead
    notes: list[str] = []
    environment: dict[str, str] = {}  # those of `exported` that are meant to tune the training
    includes: list[str] = []  # the files that it calls or sources, and that were read
    configured: dict[str, Value] = {}  # by the configurations beside it
    versions: dict[str, str] = {}
    form: Literal["command", "configuration", "packages"] = "command"


def parse_flags(words: Iterable[str]) -> dict[str, Value]:
    """As argparse would: a flag takes the words up to the next one, and the last repeat wins."""
    values: dict[str, list[str]] = {}
    current: list[str] | None = None
    for word in words:
        name, equals, value = word.partition("=")
        if word.startswith("--") and " " not in name:
            if len(name) > 2:
                values[name[2:]] = [value] if equals else []
            current = None if equals else values.get(name[2:])
        elif equals and _KEY.fullmatch(name) and (current is None or "." in name):
            values[name.lstrip("+")] = [value]  # an override, as in model.num_layers=4
            current = None
        elif current is not None:
            current.append(word)
    return {name: (v[0] if len(v) == 1 else v) if v else True for name, v in values.items()}
