"""report.html: the Markdown report as one file that asks the network for nothing."""

import base64
from collections.abc import Sequence
from importlib.resources import files
from itertools import pairwise

from markdown_it import MarkdownIt
from markupsafe import Markup

from stepdiff.report.blocks import Block, Figure, walk
from stepdiff.report.formats.markdown import to_markdown
from stepdiff.report.text import anchor

_PAGE = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<main>
{body}</main>
</body>
</html>
""")


def html_page(blocks: Sequence[Block]) -> str:
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    body = Markup(html_body(blocks))
    title = body.partition(Markup("</h1>"))[0].striptags()
    return str(_PAGE.format(title=title, style=Markup(style), body=body))


def html_body(blocks: Sequence[Block]) -> str:
    """Headings get GitHub's anchors, so that the same links work in both places."""
    parser = MarkdownIt("commonmark").enable("table")
    tokens = parser.parse(to_markdown(blocks))
    figures = (block for block in walk(blocks) if isinstance(block, Figure))
    taken: list[str] = []
    for before, token in pairwise(tokens):
        children = token.children or []
        if before.type == "heading_open":
            name = anchor("".join(child.content for child in children))
            before.attrSet("id", f"{name}-{taken.count(name)}" if name in taken else name)
            taken.append(name)
        for image in (child for child in children if child.type == "image"):
            data = next(figures).png
            image.attrSet("src", f"data:image/png;base64,{base64.b64encode(data).decode()}")
    body: str = parser.renderer.render(tokens, parser.options, {})
    # A wide table scrolls by itself on a phone, and the page does not.
    return body.replace("<table>", '<div class="wide"><table>').replace(
        "</table>", "</table></div>"
    )
