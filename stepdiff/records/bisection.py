"""A finished bisection. It names upstream's commits and functions, and holds none of their code."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from stepdiff.records.run import Hardware, Status
from stepdiff.records.stored import FORMAT, load_record
from stepdiff.records.world import World

FOLDER = "bisect"  # inside a case's data: NAME.json for each bisection, and the runs of them all

Measure = Literal["memory", "time", "accuracy", "status"]
Likeness = Literal["good", "bad", "skipped"]


class Version(Struct, frozen=True, omit_defaults=True):
    name: str  # a release, the first ten digits of a commit, or "local checkout HASH"
    commit: str = ""
    subject: str = ""
    date: str = ""
    url: str = ""  # a page about it, if it has one


class Trial(Struct, frozen=True, kw_only=True):
    version: Version
    side: Likeness  # the end that it behaves like
    status: Status = Status.OK
    error: str = ""
    change: float | None = None  # against the good end; 0.1 is 10% more memory or time
    interval: tuple[float, float] | None = None  # 95%, of a change in time
    rounds: int = 0
    unsure: bool = False  # the rounds ran out, so the nearer end was taken
    numbers: str = ""  # on accuracy, against the good end: "rounding", "differs by 10%", ...


class Row(Struct, frozen=True):
    site: str
    delta: float  # bytes or ms; without a GPU, only `share` may be shown
    share: float  # of the whole peak or step before the boundary


class Bisection(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    case: str
    arm: str
    on: Measure
    walk: Literal["releases", "commits"]
    good: str  # as they were asked for
    bad: str
    versions: int  # from one end to the other
    before: Trial  # the older side of the boundary, whichever end it behaves like
    after: Trial  # the answer: the first version known to behave differently
    between: list[Version] = []  # versions that did not run or were not reached; any may be it
    change: float | None = None  # from before to after
    interval: tuple[float, float] | None = None
    ledger: list[Row] = []  # sums to the change, largest increase first
    numbers: list[str] = []  # on accuracy, the verdict across the boundary, in sentences
    blamed: str = ""  # the ledger's first site, or the function that raised the error
    edited: str = ""  # that site if its source changed, else its nearest caller whose source did
    changed_files: list[str] = []
    warnings: list[str] = []
    trials: list[Trial]  # in the order they were made
    runs: list[str] = []  # folders, from this record's
    setting: str
    world: World
    hardware: Hardware
    date: str


def bisection_files(case_data: Path) -> list[Path]:
    return sorted((case_data / FOLDER).glob("[!.]*.json"))


def load_bisection(path: Path) -> Bisection:
    return load_record(path, Bisection, "bisection", "Delete it, and bisect again.")


def load_bisections(case_data: Path) -> list[Bisection]:
    """From data/CASE or data/local/CASE, oldest first."""
    return sorted(map(load_bisection, bisection_files(case_data)), key=lambda found: found.date)
