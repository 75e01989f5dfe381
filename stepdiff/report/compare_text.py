"""A comparison for a terminal, the verdict first."""

import textwrap

from stepdiff.analyze.comparison import Comparison
from stepdiff.report.compare_words import Table, config_table, suspect_sentence, tables, verdict
from stepdiff.report.escape import plain_text

WIDTH = 100
CONFIG_ROWS = 40


def comparison_text(comparison: Comparison) -> str:
    blocks = [verdict(comparison), *map(_table, tables(comparison))]
    if comparison.config:
        blocks.append(_table(config_table(comparison.config, CONFIG_ROWS)))
    elif comparison.config is not None:
        blocks.append(["No argument or version differs, of those that both sides show."])
    suspects = [f"{suspect_sentence(one)} {one.cause.url}" for one in comparison.known_causes]
    blocks += [
        _list("Known causes that match (suspects, until a change confirms one)", suspects),
        _list("Doubts", comparison.warnings),
        _list("To learn more", comparison.to_collect),
    ]
    return "\n\n".join("\n".join(map(plain_text, block)) for block in blocks if block)


def _table(table: Table) -> list[str]:
    rows = [table.header, *table.rows] if table.rows else []
    if table.header[0] == "site":  # sites are long, and would push the figures off the screen
        rows = [(*row[1:-1], f"{row[0]}  ({row[-1]})" if row[-1] else row[0]) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return [*[table.title] * bool(table.title), *lines, *_wrapped(table.note, "  ")]


def _list(title: str, items: list[str]) -> list[str]:
    return [title, *(line for item in items for line in _wrapped(item, "  - "))] if items else []


def _wrapped(text: str, first: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )
