"""Writes a report whole, or leaves the previous one as it was."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct

from stepdiff.records.errors import InputError
from stepdiff.report.page import html_body, html_page

FIGURES = "figures"
MARKDOWN = "report.md"
PAGE = "report.html"
_WRITTEN = ".written"  # lists our files in figures/, so that no one else's is ever removed


class Document(Struct, frozen=True):
    """A report, or one section of it. Jupyter shows it with its figures."""

    markdown: str = ""
    files: dict[str, bytes] = {}  # by their path from the report: figures/NAME

    def __add__(self, other: "Document") -> "Document":
        parts = filter(None, (self.markdown.strip(), other.markdown.strip()))
        return Document("\n\n".join(parts) + "\n", self.files | other.files)

    def __repr__(self) -> str:
        return self.markdown

    def _repr_html_(self) -> str:
        # The class keeps MathJax away from dollar signs in users' text.
        body = html_body(self.markdown, self.files)
        return f'<div class="mathjax_ignore tex2jax_ignore" style="max-width:54rem">{body}</div>'


def publish(report: Document, folder: Path) -> None:
    texts = {
        f"{FIGURES}/{_WRITTEN}": "".join(f"{Path(name).name}\n" for name in sorted(report.files)),
        PAGE: html_page(report.markdown, report.files),
        MARKDOWN: report.markdown,
    }
    files = report.files | {name: text.encode(errors="replace") for name, text in texts.items()}
    try:
        (folder / FIGURES).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".report-", dir=folder) as scratch:
            _swap_in(files, folder, Path(scratch))
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write the report ({error.strerror}). The previous one is unchanged."
        ) from error


def _swap_in(files: dict[str, bytes], folder: Path, scratch: Path) -> None:
    """Only renames follow the last write, so a full disk stops this before anything changes."""
    new, old = scratch / "new", scratch / "old"
    for side in (new, old):
        (side / FIGURES).mkdir(parents=True)
    for name, content in files.items():
        (new / name).write_bytes(content)
    with ExitStack() as undo:
        for name in dict.fromkeys([*_written_before(folder), *files]):
            if (folder / name).is_file():
                (folder / name).replace(old / name)
                undo.callback(os.replace, old / name, folder / name)
            if name in files:
                (new / name).replace(folder / name)
                undo.callback(os.unlink, folder / name)
        undo.pop_all()


def _written_before(folder: Path) -> list[str]:
    listing = folder / FIGURES / _WRITTEN
    names = listing.read_text("utf-8", "replace").splitlines() if listing.is_file() else []
    return [f"{FIGURES}/{Path(name).name}" for name in names]
