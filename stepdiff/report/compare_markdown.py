"""A comparison as a short text to paste into a public issue: no paths, host names or secrets."""

import re

from msgspec.structs import replace

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.config import ConfigRow, canonical
from stepdiff.records.launch import Value
from stepdiff.report.compare_words import Table, config_table, suspect_sentence, tables, verdict
from stepdiff.report.escape import markdown_code, markdown_text

CONFIG_ROWS = 20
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


def comparison_markdown(comparison: Comparison) -> str:
    first, *rest = map(markdown_text, verdict(comparison))
    blocks = [" ".join([f"**{first}**", *rest]), *map(_table, tables(comparison))]
    if comparison.config:
        blocks.append(_table(config_table(list(map(_public, comparison.config)), CONFIG_ROWS)))
    suspects = [
        f"{markdown_text(suspect_sentence(one))} {one.cause.url}" for one in comparison.known_causes
    ]
    doubts = [markdown_text(_public_prose(warning)) for warning in comparison.warnings]
    for title, items in (("Known causes that match (suspects)", suspects), ("Doubts", doubts)):
        if items:
            blocks.append("\n".join([f"**{title}**\n", *(f"- {item}" for item in items)]))
    return "\n\n".join(blocks)


def _table(table: Table) -> str:
    def line(cells: list[str]) -> str:
        return f"| {' | '.join(cells)} |"

    name = markdown_code if table.title else markdown_text
    lines = [line(list(table.header)), line(["---"] * len(table.header))]
    lines += [line([name(row[0]), *map(markdown_text, row[1:])]) for row in table.rows]
    title = table.title and f"**{markdown_text(table.title)}**"
    parts = (title, "\n".join(lines) if table.rows else "", markdown_text(table.note))
    return "\n\n".join(part for part in parts if part)


def _public(row: ConfigRow) -> ConfigRow:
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


def _public_prose(warning: str) -> str:
    """A failed run's last words can name anything, so only its status stays."""
    warning = re.sub(r"(left out \([^:)]*): .*", r"\1).", warning[:LONGEST_PROSE])
    return _PLACE_IN_PROSE.sub(HIDDEN, warning)
