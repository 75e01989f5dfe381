"""What may be posted in a public issue: no paths, host names or secrets."""

import re

from msgspec.structs import replace

from stepdiff.analyze.config import ConfigRow, canonical
from stepdiff.analyze.question import Caveat
from stepdiff.records.launch import Value

LONGEST_PROSE = 400
HIDDEN = "(left out)"

_PRIVATE_NAME = re.compile(
    r"(?i)^(wandb|mlflow|comet|master|rdzv)_|(^|_)(paths?|dirs?|files?|folder|home|root|prefix|host(name)?s?|addr(ess)?|ip|url|uri|"
    r"endpoint|server|ifname|nodes?(list)?|name|project|entity|user|account|email|tags?|id|"
    r"save|load|model|checkpoint|cluster|partition|script|comment|description)$"
)
# A number, or a word with none of the dots, slashes, colons and at-signs that name a place.
_PUBLIC_WORD = re.compile(
    r"[-+]?(\d+(\.\d+)?|\.\d+)([eE][-+]?\d+)?|(torch|[A-Z]\w*)\.\w+|expandable_segments:\w+|[A-Za-z_][\w+*]*"
    r"|[a-z_]+(-[a-z_]+)+|[\d*+]+"
)
_PLACE_IN_PROSE = re.compile(r"""[^\s"'(]*[/\\@][^\s"',)]*|\b[\w-]+(\.[\w-]+)*\.[A-Za-z][\w-]*\b""")


def public_row(row: ConfigRow) -> ConfigRow:
    return replace(row, a=_public_value(row, row.a), b=_public_value(row, row.b))


def _public_value(row: ConfigRow, value: Value | None) -> Value | None:
    """A value is shown only if it is of a form that cannot name a place or a person."""
    if value is None or isinstance(value, bool) or value in ("None", "True", "False", ""):
        return value
    text = " ".join(value) if isinstance(value, list) else value
    if len(text) > LONGEST_PROSE:
        return HIDDEN
    if row.origin == "version" or row.name in ("gpu", "hardware"):
        return HIDDEN if re.search(r"[/\\:]", text) else value
    words = re.findall(r"""[^\s,\[\]()'"]+""", text)
    is_private = (
        _PRIVATE_NAME.search(canonical(row.name).replace(".", "_")) and not text.isdecimal()
    )
    return HIDDEN if is_private or not all(map(_PUBLIC_WORD.fullmatch, words)) else value


def public_caveat(caveat: Caveat) -> str:
    return _PLACE_IN_PROSE.sub(HIDDEN, (caveat.public or caveat.text)[:LONGEST_PROSE])
