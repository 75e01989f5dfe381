"""Blocks as GitHub's Markdown."""

import html
from collections.abc import Iterable, Iterator
from itertools import groupby
from urllib.parse import quote

from stepdiff.report.blocks import (
    FIGURES,
    Attachment,
    Block,
    Bullets,
    Code,
    Figure,
    Fold,
    Heading,
    Markdown,
    Paragraph,
    Table,
    small,
)
from stepdiff.report.formats.escape import markdown_block, markdown_code, markdown_text, plain_text
from stepdiff.report.text import Span, as_text, link, strong


def to_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(part for block in blocks for part in _parts(block) if part)


def path_of(block: Figure | Attachment) -> str:
    """Return the file's path from the report."""
    return f"{FIGURES}/{block.name}.png" if isinstance(block, Figure) else f"{FIGURES}/{block.name}"


def quoted(url: str) -> str:
    return quote(url, safe="/:?=#%&")


def inline(value: object) -> str:
    made = ""
    for (is_strong, url), spans in groupby(as_text(value), lambda span: (span.strong, span.url)):
        text = "".join(_styled(list(run)) for _, run in groupby(spans, lambda span: span.code))
        if url:
            made = made[:-1] + "\\!" if made.endswith("!") else made  # or it would be an image
            text = f"[{text}]({quoted(url)})"
        made += f"**{text}**" if is_strong else text
    return made


def _styled(spans: list[Span]) -> str:
    text = "".join(span.text for span in spans)
    if spans[0].code:
        return markdown_code(text)
    before, after = (" " if edge.isspace() else "" for edge in (text[0], text[-1]))
    return f"{before}{markdown_text(text)}{after}" if text.strip() else " "


def _parts(block: Block) -> Iterator[str]:
    match block:
        case Heading(level, text):
            yield f"{'#' * level} {inline(text)}"
        case Paragraph(text, tone) if as_text(text):
            yield {"": "{}", "small": "<sub>{}</sub>", "warning": "> {}"}[tone].format(inline(text))
        case Bullets(items, title) if items:
            yield inline(strong(title))
            yield "\n".join(f"- {inline(item)}" for item in items)
        case Table():
            yield inline(strong(block.title))
            columns = (
                [inline(c.title), "--:" if c.is_numeric else "---", *map(inline, c.cells)]
                for c in block.columns
            )
            yield "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))
            yield from _parts(small(block.note))
        case Figure():
            yield f"!{inline(link(block.title, path_of(block)))}"
            yield from _parts(small(block.where))
        case Attachment():
            yield from _parts(small(block.without_a_link))
        case Code(text, language):
            yield markdown_block(text, language)
        case Markdown(source):
            yield source
        case Fold(summary, blocks):
            # Markdown is not read inside <summary>.
            title = html.escape(plain_text(" ".join(str(summary).split())), quote=False)
            yield f"<details><summary>{title}</summary>"
            yield to_markdown(blocks)
            yield "</details>"
