"""A report, or one section of it. Jupyter shows it with its figures."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from stepdiff.report.blocks import Attachment, Block, Figure, walk
from stepdiff.report.formats.html import html_body
from stepdiff.report.formats.markdown import path_of, quoted, to_markdown


@dataclass(repr=False)
class Document:
    blocks: Sequence[Block]  # for report.html and a notebook
    brief: Sequence[Block] = ()  # for report.md, if that is to be shorter
    subjects: Sequence[str] = ()  # the cases; each file's name begins with one
    linked: Mapping[str, Path] = field(default_factory=dict)  # by URL; the page carries them

    @property
    def markdown(self) -> str:
        return to_markdown(self.brief or self.blocks) + "\n"

    def markdown_in(self, folder: Path) -> str:
        """Return the Markdown with links that work from this folder."""
        text = self.markdown
        for url, moved in self._links_from(folder).items():
            text = text.replace(f"]({quoted(url)})", f"]({quoted(moved)})")
        return text

    def _links_from(self, folder: Path) -> dict[str, str]:
        """From outside the project a link would name private paths, so there it stays as it is."""
        return {
            url: os.path.relpath(file.resolve(), folder.resolve())
            for url, file in self.linked.items()
            if folder.resolve().is_relative_to(str(file.resolve()).removesuffix(url))
        }

    @property
    def files(self) -> dict[str, bytes]:
        """The files beside the report, by their path. The page holds its figures itself."""
        figures = (one for one in walk(self.brief or self.blocks) if isinstance(one, Figure))
        attached = (one for one in walk(self.blocks) if isinstance(one, Attachment))
        return {path_of(f): f.png for f in figures} | {path_of(a): a.content() for a in attached}

    def __repr__(self) -> str:
        return self.markdown

    def _repr_html_(self) -> str:
        # The class keeps MathJax away from dollar signs in users' text.
        body = html_body(
            self.blocks, self._links_from(Path.cwd())
        )  # a kernel starts at its notebook
        return f'<div class="mathjax_ignore tex2jax_ignore" style="max-width:54rem">{body}</div>'
