"""Blocks as HTML: a fragment for a notebook, and report.html, which asks the network for nothing.

Everything goes through `tag`, which escapes whatever is not already markup.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import chain, groupby, repeat
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt
from markupsafe import Markup, escape

from stepdiff.records.secrets import holds_secret
from stepdiff.report import blocks as b
from stepdiff.report.formats.escape import plain_text
from stepdiff.report.formats.flame import SMALLEST, flame_json
from stepdiff.report.formats.markdown import path_of, quoted
from stepdiff.report.text import anchor, as_text, link, strong

LONG_TABLE = 15  # rows; any more can be sorted and filtered
_FIGURES = "text-align:right;white-space:nowrap"
_HARMLESS_TAG = re.compile(r"</?(code|sub|sup|br)>")
_PAGE = Markup("""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:;
  style-src 'unsafe-inline'; script-src 'sha256-{digest}'; require-trusted-types-for 'script';
  base-uri 'none'; form-action 'none'">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>{style}</style>
{contents}
<main>
{body}</main>
<script>{script}</script>
</html>
""")
_FILTER = Markup("""<div class="tools" hidden><input type="search" placeholder="Filter rows"
aria-label="Filter rows"><button>Show all rows</button><output></output></div>""")
_FLAME = Markup("""<figure class="flame" data-tree="{tree}" hidden>
<p><strong>Both sides' calls, with each function above those that it calls</strong></p>
<div class="tools"><input type="search" placeholder="Find a function" aria-label="Find a function">
<button>Reset</button><output></output></div>
<div class="frames" role="group" aria-label="Flame graph"></div><p class="reading"></p>
<figcaption><small><span class="more">More in {1}</span> <span class="less">More in {0}</span>
A width is the two sides' sum. Tap a box to zoom, or use the arrow keys, Enter and Escape.
Calls under {smallest:.2%} of the whole are left out.</small></figcaption></figure>
<noscript><p><small>With scripts on, a flame graph is shown here.</small></p></noscript>""")


def html_page(blocks: Sequence[b.Block], linked: Mapping[str, Path] = {}) -> str:
    """`linked` has the files, by their URL, that the page carries if it links to them."""
    page = _Page(linked)
    body = page.blocks(blocks)
    style, script = (files(__package__).joinpath(f"page.{e}").read_bytes() for e in ("css", "js"))
    script = script.replace(b"\r", b"")  # as a browser does before it checks the hash
    listed = [tag("a", text, href=f"#{name}", class_=f"h{n}") for n, text, name in page.contents]
    contents = tag("nav", tag("details", tag("summary", "Contents"), tag("div", *listed[1:])))
    return _PAGE.format(
        title=page.contents[0][1] if listed else "stepdiff",
        contents=contents if listed[2:] else "",
        body=body,
        style=Markup(style.decode()),
        script=Markup(script.decode()),
        digest=base64.b64encode(hashlib.sha256(script).digest()).decode(),
    )


def html_body(blocks: Sequence[b.Block], moved: Mapping[str, str] = {}) -> str:
    """Return HTML that needs no script or style sheet. `moved` replaces the URLs that it lists."""
    return str(_Fragment(moved).blocks(blocks))


def tag(name: str, *content: object, **attributes: object) -> Markup:
    given = "".join(f' {k.rstrip("_")}="{escape(v)}"' for k, v in attributes.items() if v)
    end = "" if name == "img" else f"</{name}>"
    return Markup(f"<{name}{given}>{''.join(map(escape, content))}{end}")


def _style(column: b.Column) -> str:
    """Jupyter aligns right whatever does not say otherwise, and a phone squeezes sentences."""
    width = min(max(len(str(cell)) for cell in column.cells) // 3, 13)
    return _FIGURES if column.is_numeric else f"text-align:left;min-width:{width}em"


def _data(content: bytes, kind: str = "application/octet-stream") -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


class _Fragment:
    def __init__(self, moved: Mapping[str, str] = {}) -> None:
        self._moved = moved
        self.contents: list[tuple[int, str, str]] = []  # each heading's level, text and anchor
        self._anchors: list[str] = []

    def blocks(self, blocks: Iterable[b.Block]) -> Markup:
        return Markup("\n").join(part for block in blocks for part in self.parts(block))

    def parts(self, block: b.Block) -> Iterator[Markup]:
        match block:
            case b.Heading(level, text):
                name = self._anchor(text)
                if level <= 3 and not any(span.url for span in as_text(text)):
                    self.contents.append((level, plain_text(str(text)), name))
                yield tag(f"h{level}", self.inline(text), id=name)
            case b.Paragraph(text, tone) if as_text(text):
                words = tag("small", self.inline(text)) if tone == "small" else self.inline(text)
                yield tag("blockquote", tag("p", words)) if tone == "warning" else tag("p", words)
            case b.Bullets(items, title) if items:
                yield from self.parts(b.Paragraph(strong(title)))
                yield tag("ul", *(tag("li", self.inline(item)) for item in items))
            case b.Table():
                yield from self.parts(b.Paragraph(strong(block.title)))
                yield self.table(block)
                yield from self.parts(b.small(block.note))
            case b.Figure():
                source, title = _data(block.png, "image/png"), plain_text(block.title)
                yield tag("img", src=source, alt=title, width=500, style="max-width:100%")
                yield from self.parts(b.small(block.where))
            case b.Attachment():
                yield from self.parts(b.small(block.without_a_link))
            case b.Code(text):
                yield tag("pre", tag("code", "\n".join(map(plain_text, text.splitlines()))))
            case b.Markdown(source):
                yield self._passage(source)
            case b.Fold(summary, blocks):
                yield tag("details", tag("summary", self.inline(summary)), self.blocks(blocks))

    def inline(self, value: object) -> Markup:
        made = []
        for url, spans in groupby(as_text(value), lambda span: span.url):
            words = Markup()
            for span in spans:
                text = tag("code", plain_text(span.text)) if span.code else plain_text(span.text)
                words += tag("strong", text) if span.strong else text
            made.append(tag("a", words, **self.target(url)) if url else words)
        return Markup().join(made)

    def target(self, url: str) -> dict[str, str]:
        return {"href": quoted(self._moved.get(url, url))}

    def table(self, table: b.Table) -> Markup:
        head, *rows = self.lines(table) or [Markup()]
        whole = tag("table", tag("thead", head), tag("tbody", *rows))
        return tag("div", whole, class_="wide", style="overflow-x:auto")

    def lines(self, table: b.Table, opens: Sequence[Sequence[b.Block]] = ()) -> list[Markup]:
        """Return the table's header, and then its rows."""
        styles = list(map(_style, table.columns))
        headers = [style.replace("nowrap", "normal") for style in styles]
        texts = zip(*([column.title, *column.cells] for column in table.columns), strict=True)
        lines = []
        for at, (row, opened) in enumerate(
            zip(texts, chain([()], opens, repeat(())), strict=False)
        ):
            cells, below = list(map(self.inline, row)), Markup()
            if opened:
                cells[0] = tag("details", tag("summary", cells[0]))
                inside = tag("td", tag("div", self.blocks(opened)), colspan=len(cells))
                below = tag("tr", inside, class_="opened")
            styled = zip(cells, styles if at else headers, strict=True)
            line = tag("tr", *(tag("td" if at else "th", c, style=style) for c, style in styled))
            lines.append(line + below)
        return lines

    def _anchor(self, heading: object) -> str:
        """Return the anchor that GitHub would make, so that the same links work in both places."""
        self._anchors.append(name := anchor(heading))
        before = self._anchors.count(name) - 1
        return f"{name}-{before}" if before else name

    def _passage(self, source: str) -> Markup:
        parser: Any = MarkdownIt("commonmark").enable("table").disable(["html_block", "image"])
        parser.validateLink = lambda url: link("text", url)[0].url
        tokens = parser.parse(source)
        for at, token in enumerate(tokens):
            for child in token.children or ():
                if child.type == "html_inline" and not _HARMLESS_TAG.fullmatch(child.content):
                    child.content = "" if child.content[:4] == "<!--" else escape(child.content)
                elif child.type == "link_open":
                    child.attrs |= self.target(child.attrs["href"])
            if token.type == "heading_open":
                words = (one.content for one in tokens[at + 1].children)
                token.attrSet("id", self._anchor("".join(words)))
        return Markup(parser.renderer.render(tokens, parser.options, {}))


class _Page(_Fragment):
    """The whole page, whose tables and flame graphs page.js and page.css bring to life."""

    def __init__(self, linked: Mapping[str, Path]) -> None:
        super().__init__()
        self._carried = {
            url: file.read_bytes
            for url, file in linked.items()
            if not holds_secret(file.read_text("utf-8", "replace"))
        }

    def parts(self, block: b.Block) -> Iterator[Markup]:
        if isinstance(block, b.Attachment):
            self._carried[path_of(block)] = block.content
            block = b.small(link(block.text, path_of(block)))
        elif isinstance(block, b.FlameGraph):
            names = (plain_text(name).replace("`", "") for name in block.names)
            yield _FLAME.format(*names, tree=flame_json(block), smallest=SMALLEST)
        yield from super().parts(block)

    def target(self, url: str) -> dict[str, str]:
        if url in self._carried:
            return {"href": _data(self._carried[url]()), "download": Path(url).name}
        return super().target(url)

    def table(self, table: b.Table) -> Markup:
        whole = table.whole() if table.whole else table
        if not (whole.columns and (table.whole or table.opens or len(table.rows) > LONG_TABLE)):
            return super().table(table)
        # The short table's own rows, such as its remainder, follow the whole one's.
        short, long = ([list(map(str, row)) for row in one.rows] for one in (table, whole))
        own = [row for row, text in zip(table.rows, short, strict=True) if text not in long]
        head, *lines = self.lines(b.Table(whole.header, [*whole.rows, *own]), whole.opens)
        groups = []
        for at, line in enumerate(lines):
            only = "short" if at >= len(long) else "" if long[at] in short else "long"
            groups.append(tag("tbody", line, class_=only, hidden=only == "short"))
        scrolled = tag("div", tag("table", tag("thead", head), *groups), class_="wide")
        return tag("div", _FILTER, scrolled, class_="ledger")
