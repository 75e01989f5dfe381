"""The most faithful runs are shown in full, and others are folded away beneath them."""

from collections.abc import Callable, Sequence

from markupsafe import Markup

from stepdiff.analyze.evidence import Evidence
from stepdiff.report.labels import place
from stepdiff.report.text import details, paragraphs


def layered(sets: Sequence[Evidence], text_for: Callable[[Evidence], Markup]) -> Markup:
    return paragraphs(
        *map(text_for, sets[:1]),
        *(details(f"The same in {place(runs.set)}", text_for(runs)) for runs in sets[1:]),
    )
