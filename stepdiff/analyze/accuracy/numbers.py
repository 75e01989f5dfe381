"""What two sides' fingerprints say: the verdict, where they first differ, and along the model."""

from typing import Literal, NamedTuple

from msgspec import Struct

from stepdiff.analyze.accuracy.gaps import Gap, Phase
from stepdiff.analyze.accuracy.judgement import Judged, is_within
from stepdiff.records.fingerprints import ModuleSource, Role

Verdict = Literal["identical", "rounding", "differs", "unsure"]
Doubt = Literal["no floor", "unseeded", "real ranks", "near the floor", "nothing common", ""]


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
    steps: int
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

    @property
    def verdict(self) -> Verdict:
        if self.doubt:
            return "unsure"
        return "differs" if self.suspect else "rounding" if self.first_inexact else "identical"

    @property
    def first_difference(self) -> Judged | None:
        return self.suspect if self.verdict == "differs" else None

    def callers(self, module: str) -> list[ModuleSource]:
        """The module and those around it, from the nearest."""
        names = [name for name in self.sources if is_within(module, name)]
        return [self.sources[name] for name in sorted(names, key=len, reverse=True)]


def tensor_name(gap: Gap) -> str:
    _, role, slot = gap.place
    if gap.phase in ("weights", "reduction", "update"):
        return slot + ", by norm" * gap.by_norm
    if role == Role.WEIGHT_GRADIENT:
        return f"gradient of {slot}"
    name = {Role.BATCH: "input", Role.LOSS_GRADIENT: "output gradient"}.get(role, str(role))
    return name if slot == "0" else f"{name} {slot}"
