"""What the outline is about: a comparison, and the length at which it is told."""

from collections.abc import Iterable
from typing import Literal

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.question import Caveat, Question, Reading
from stepdiff.analyze.settings.difference import ConfigRow
from stepdiff.analyze.settings.known_causes import Suspect
from stepdiff.report.blocks import Block, Bullets, Paragraph
from stepdiff.report.labels import world_words
from stepdiff.report.text import Text, strong

Length = Literal["summary", "comment", "report"]


class Subject:
    """Two sides' own files. A case knows more, and overrides what it can add to."""

    question = ""  # the one that a case asks
    json_command = "stepdiff compare A B --json"

    def __init__(self, comparison: Comparison, length: Length) -> None:
        self.comparison, self.length = comparison, length
        self.is_public = length == "comment"  # then it names no path, host or person
        self.is_brief = False  # if so, it shows only what got worse and what can matter

    @property
    def has_written_answer(self) -> bool:
        return False

    def answer(self) -> Iterable[Block]:
        first, *rest = self.comparison.verdict()
        return [Paragraph(strong(first)), *map(Paragraph, rest)]

    def reported(self) -> list[Block]:
        """Return the table that sets an upstream report's figures beside ours."""
        return []

    def measurements(self) -> Iterable[Block]:
        """Return what every set of runs made of the gap, the contrary ones too."""
        return []

    def advice(self) -> Text | None:
        """Return the reader's next step, in one sentence."""
        return None

    def figure(self) -> Iterable[Block]:
        return []

    def written(self, part: str) -> list[Block]:
        """Return the passages that an author wrote for this part of the outline."""
        return []

    def to_split(self) -> Iterable[Question]:
        """Return the questions whose ledgers may be shown. The report's own sections have them."""
        return [] if self.length == "report" else self.comparison.with_ledgers

    def confirmed(self, question: Question) -> dict[str, str]:
        """Return the ledger's confirmed sites, each with the intervention that confirms it."""
        return {}

    def searches(self) -> Iterable[Block]:
        """Return what `stepdiff explain` found, as far as the answer has not said it."""
        return []

    def settings(self) -> list[ConfigRow] | None:
        return self.comparison.config

    def known_causes(self) -> list[Suspect]:
        return self.comparison.known_causes

    def fixes(self) -> Iterable[Block]:
        return []

    def readings(self, question: Question) -> Iterable[Reading]:
        return question.readings()

    def source_of(self, question: Question) -> str:
        """Return the short name of the runs that answer the question."""
        return ""

    def what_ran_where(self) -> Bullets:
        sides: dict[str, dict[str, None]] = {}
        for side in (self.comparison.a, self.comparison.b):
            for run in side.runs:
                place = f"{world_words(run.where, run.hardware.name)}, {run.date[:10]}"
                sides.setdefault(place, {})[side.name] = None
        places = [f"{' and '.join(names)}: {place}." for place, names in sides.items()]
        return Bullets(places, "What ran where")

    def caveats(self) -> list[Caveat]:
        return self.comparison.caveats

    def contradictions(self) -> Iterable[Block]:
        """Return the claims of a case that the runs speak against."""
        return []
