"""Blocks for a terminal."""

import textwrap
from collections.abc import Iterable, Iterator

from tabulate import tabulate

from stepdiff.records.secrets import redact
from stepdiff.report.blocks import Block, Bullets, Code, Heading, Markdown, Paragraph, Table, walk
from stepdiff.report.formats.escape import plain_text
from stepdiff.report.text import as_text

WIDTH = 100


def to_terminal(blocks: Iterable[Block]) -> str:
    parts = ("\n".join(plain_text(line).rstrip() for line in _lines(one)) for one in walk(blocks))
    return "\n\n".join(filter(None, parts))


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Heading(_, text) | Paragraph(text):
            yield from _wrapped(text)
        case Bullets(items, title) if items:
            yield from _wrapped(title)
            yield from (line for item in items for line in _wrapped(item, "  - "))
        case Table():
            yield from _wrapped(block.title)
            first = block.names_last
            columns = [*block.columns[first:], *block.columns[:first]]
            cells = ([plain_text(str(cell)) for cell in (c.title, *c.cells)] for c in columns)
            aligned = ["right" if column.is_numeric else "left" for column in columns]
            rows = zip(*cells, strict=True)
            table = tabulate(rows, tablefmt="plain", colalign=aligned, disable_numparse=True)
            yield from (f"  {line}" for line in table.splitlines())
            yield from _wrapped(block.note, "  ")
        case Code(text) | Markdown(text):
            yield from text.expandtabs().splitlines()


def _wrapped(value: object, first: str = "") -> Iterator[str]:
    spans = as_text(value)
    urls = dict.fromkeys(span.url for span in spans if "://" in span.url)
    return iter(
        textwrap.wrap(
            redact(" ".join([str(spans), *urls])),  # before a line break can split a secret
            WIDTH,
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=False,
            break_on_hyphens=False,
        )
    )
