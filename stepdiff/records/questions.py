"""The runs that each question needs. analyze/ holds how it is answered."""

from typing import Literal, NamedTuple

from stepdiff.records.run import Purpose

Asked = Literal["time", "memory", "accuracy"]  # the questions that a case may ask

# Fingerprints of the baseline again, and with its last bits moved: they show what rounding does.
FLOOR: tuple[Purpose, ...] = ("repeat", "perturbed")
FINGERPRINTED: tuple[Purpose, ...] = ("fingerprints", *FLOOR)


class Needs(NamedTuple):
    verdict: Purpose  # the kind of run that decides it
    ledger: Purpose  # and the kind that shows where
    sides: tuple[Purpose, ...]  # what a case runs, unless it says otherwise
    others: tuple[Purpose, ...]
    control: tuple[Purpose, ...]
    in_rounds: bool = False
    floor: tuple[Purpose, ...] = ()  # side A needs these too, or a difference stays undecided


NEEDS = {
    "time": Needs(
        verdict="timing",
        ledger="profile",
        sides=("timing", "profile", "snapshot"),
        others=("timing", "profile"),
        control=("timing", "profile"),
        in_rounds=True,
    ),
    "memory": Needs(
        verdict="snapshot",
        ledger="snapshot",
        sides=("timing", "snapshot"),
        others=("snapshot",),
        control=("timing",),
    ),
    "accuracy": Needs(
        verdict="fingerprints",
        ledger="fingerprints",
        sides=("fingerprints",),
        others=("fingerprints",),
        control=(),
        floor=FLOOR,
    ),
    "status": Needs(
        verdict="timing", ledger="timing", sides=("timing",), others=("timing",), control=()
    ),
}
