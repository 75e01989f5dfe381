"""The outcome of comparing two sides' fingerprints: verdict, first difference and ledger."""

from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.analyze.accuracy.gaps import Gap, Phase
from stepdiff.analyze.accuracy.judgement import Judged
from stepdiff.analyze.accuracy.module_names import is_within
from stepdiff.records.recordings.fingerprints import ModuleSource, Role

Verdict = Literal["identical", "rounding", "differs", "unsure"]
Doubt = Literal[
    "",
    "nothing common",  # the sides' fingerprints have no tensor in common
    "real ranks",  # fake peers cannot compare two shardings
    "no floor",  # the runs that show what rounding does are missing
    "unseeded",  # the baseline does not repeat itself
    "near the floor",  # the worst tensor is neither within rounding nor far beyond it
    "results agree",  # a tensor inside the model differs, and the training's results do not
    "not compared",  # all that was compared agrees, but something that matters was not compared
    "other rules",  # the verdict was kept without its fingerprints, under other rules
]


class LedgerRow(NamedTuple):
    """One module in one phase, by its tensor that is furthest above the floor."""

    phase: Phase
    module: str
    tensor: str
    relative: float
    floor: float
    times_floor: float
    inputs_agree: bool
    site: str


class Numbers(Struct, frozen=True, kw_only=True):
    doubt: Doubt  # why there is no verdict
    steps: int  # the last that was compared
    ranks: int
    tensors: int  # that were compared
    suspect: Judged | None
    alike_the_suspect: tuple[int, int]  # parameters that are beyond rounding there, and all
    first_inexact: Gap | None  # where any bit first differs
    is_own_noise: bool  # whether the baseline's rerun differs from it there too
    first_unrepeated: Gap | None  # where the baseline parts from itself
    first_flip: Gap | None  # a choice, as of an expert, that rounding changed
    floor_after_flips: float
    shown: Gap | None  # the place whose step, microbatch and rank the ledger follows
    ledger: list[LedgerRow]  # in the order of execution
    sources: dict[str, ModuleSource]  # on B's side
    only_in: tuple[list[str], list[str]]  # modules of one side alone, without those inside them
    other_layout: list[str]  # modules whose numbers are unrelated, to no effect
    by_norm: bool  # whether reduced gradients were compared by nothing else
    left_out: list[str]
    # Verdicts that were kept before these were recorded lack them.
    is_to_the_end: bool = False  # whether the buffers and the run's last weights were recorded
    not_compared: list[str] = []  # clauses; any of them forbids `identical` and `rounding`
    renamed: dict[str, str] = {}  # B's name for a module of A; all other fields use A's

    @property
    def verdict(self) -> Verdict:
        if self.doubt:
            return "unsure"
        return "differs" if self.suspect else "rounding" if self.first_inexact else "identical"

    @property
    def first_difference(self) -> Judged | None:
        """Return the place of a fault, if it lies in the steps recorded module by module."""
        found = self.suspect if self.verdict == "differs" else None
        return found if found and not found.gap.is_late else None

    @property
    def later_difference(self) -> Judged | None:
        """Return where a fault after those steps is first seen. Its cause may lie elsewhere."""
        return self.suspect if self.verdict == "differs" and not self.first_difference else None

    def lacking(self, clause: str) -> "Numbers":
        """Return these figures with one more thing that was not compared. A difference stands."""
        doubt = self.doubt or ("" if self.suspect else "not compared")
        return replace(self, doubt=doubt, not_compared=[*self.not_compared, clause])

    def callers(self, module: str) -> list[ModuleSource]:
        """Return the sources of the module and of those around it, from the nearest."""
        names = [name for name in self.sources if is_within(module, name)]
        return [self.sources[name] for name in sorted(names, key=len, reverse=True)]


def tensor_name(gap: Gap) -> str:
    _, role, slot = gap.place
    if gap.phase in ("weights", "reduction", "update"):
        return f"{slot}, by norm" if gap.by_norm else slot
    if role == Role.WEIGHT_GRADIENT:
        return f"gradient of {slot}"
    name = {Role.BATCH: "input", Role.LOSS_GRADIENT: "output gradient"}.get(role, str(role))
    return name if slot == "0" else f"{name} {slot}"
