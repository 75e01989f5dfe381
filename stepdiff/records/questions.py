"""The runs that each question needs. analyze/ holds how it is answered."""

from typing import Literal, NamedTuple

from stepdiff.records.run import Purpose

Asked = Literal["time", "memory"]  # the questions that a case may ask


class Needs(NamedTuple):
    verdict: Purpose  # the kind of run that decides it
    sides: tuple[Purpose, ...]  # what a case runs, unless it says otherwise
    others: tuple[Purpose, ...]
    control: tuple[Purpose, ...]


NEEDS = {
    "time": Needs(
        verdict="timing",
        sides=("timing", "profile", "snapshot"),
        others=("timing", "profile"),
        control=("timing", "profile"),
    ),
    "memory": Needs(
        verdict="snapshot", sides=("timing", "snapshot"), others=("snapshot",), control=("timing",)
    ),
    "status": Needs(verdict="timing", sides=("timing",), others=("timing",), control=()),
}
