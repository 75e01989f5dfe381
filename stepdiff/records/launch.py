"""What a launch script passes to the training script."""

import re
from collections.abc import Iterable

from msgspec import Struct

Value = str | bool | list[str]  # True for a bare flag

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
