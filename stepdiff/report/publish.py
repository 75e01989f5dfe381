"""Writes a report whole, or leaves the previous one as it was. What it replaces is kept."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

from stepdiff.records.errors import InputError
from stepdiff.report.blocks import FIGURES
from stepdiff.report.document import Document
from stepdiff.report.formats.html import html_page

MARKDOWN = "report.md"
PAGE = "report.html"
EARLIER = "earlier-reports"  # not hidden, or JupyterLab would refuse to open it
_WRITTEN = f"{FIGURES}/.written"  # our files in figures/, each with the case that it is of


def publish(report: Document, folder: Path) -> str:
    """Write the report into the folder, and return what to tell the user."""
    files = report.files
    texts = {PAGE: html_page(report.blocks, report.linked), MARKDOWN: report.markdown_in(folder)}
    try:
        before = _written_before(folder)
        stale = [name for name, subject in before.items() if subject in report.subjects]
        listed = {name: subject for name, subject in before.items() if name not in stale}
        by_length = sorted(report.subjects, key=len)
        listed |= {n: s for s in by_length for n in files if Path(n).name.startswith(f"{s}-")}
        texts[_WRITTEN] = "".join(f"{Path(n).name}\t{s}\n" for n, s in sorted(listed.items()))
        files |= {name: text.encode(errors="replace") for name, text in texts.items()}
        (folder / FIGURES).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".report-", dir=folder) as scratch:
            kept = _swap_in(files, stale, [MARKDOWN, PAGE, *before], folder, Path(scratch))
    except OSError as error:
        raise InputError(
            f"{folder}: cannot write the report ({error.strerror}). The previous one is unchanged."
        ) from error
    written = f"wrote {folder / MARKDOWN} and {PAGE}"
    return f"{written}; the one before is in {kept}" if kept else written


def subjects_in(folder: Path) -> set[str]:
    """Return the cases, or the comparison, of which the folder holds figures."""
    return set(_written_before(folder).values())


def _swap_in(
    files: dict[str, bytes], stale: list[str], previous: list[str], folder: Path, scratch: Path
) -> Path | None:
    """Only renames follow the last write, so a full disk stops this before anything changes."""
    new, old, copy = scratch / "new", scratch / "old", scratch / "copy"
    for part in (new, old, copy):
        (part / FIGURES).mkdir(parents=True)
    for name, content in files.items():
        (new / name).write_bytes(content)
    present = [name for name in dict.fromkeys([*previous, *files]) if (folder / name).is_file()]
    kept = None
    if any((folder / n).read_bytes() != files.get(n) for n in present if n in (*files, *stale)):
        for name in present:
            shutil.copyfile(folder / name, copy / name)
        (copy / ".gitignore").write_text("*\n")
        kept = folder / EARLIER / datetime.now().strftime("%Y-%m-%d-%H%M%S.%f")
    with ExitStack() as undo:
        for name in dict.fromkeys([*stale, *files]):
            if name in present:
                (folder / name).replace(old / name)
                undo.callback(os.replace, old / name, folder / name)
            if name in files:
                (new / name).replace(folder / name)
                undo.callback(os.unlink, folder / name)
        if kept:
            os.renames(copy, kept)
        undo.pop_all()
    return kept


def _written_before(folder: Path) -> dict[str, str]:
    listing = folder / _WRITTEN
    lines = listing.read_text("utf-8", "replace").splitlines() if listing.is_file() else []
    entries = (line.partition("\t") for line in lines)
    return {f"{FIGURES}/{Path(name).name}": of or name.partition("-")[0] for name, _, of in entries}
