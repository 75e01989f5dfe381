"""Collects the files that go with a piece of Markdown."""

import re
from typing import NamedTuple

from markupsafe import Markup

from stepdiff.report.publish import FIGURES, Document
from stepdiff.report.text import md


class Chart(NamedTuple):
    title: str
    png: bytes


class Sheet:
    def __init__(self, prefix: str) -> None:
        self.prefix = re.sub(r"[^\w.-]", "_", prefix)
        self.files: dict[str, bytes] = {}

    def figure(self, name: str, chart: Chart) -> Markup:
        return md("![{}]({})", chart.title, self.attach(name, ".png", chart.png))

    def attach(self, name: str, suffix: str, content: bytes) -> Markup:
        """Returns the file's path from the report. A name that is used again gets a number."""
        stem = f"{FIGURES}/{self.prefix}-{name}"
        numbers = ["", *(f"-{number}" for number in range(2, len(self.files) + 2))]
        path = next(path for n in numbers if (path := f"{stem}{n}{suffix}") not in self.files)
        self.files[path] = content
        return Markup(path)

    def document(self, markdown: Markup) -> Document:
        return Document(str(markdown), self.files)
