"""What two sides' fingerprints say: the verdict, where they first differ, and along the model."""

import math
from functools import cached_property
from typing import Literal, NamedTuple

from stepdiff.analyze.accuracy.floor import Floor
from stepdiff.analyze.accuracy.gaps import Gap, Phase, gaps_between, sharded_alike
from stepdiff.analyze.accuracy.judgement import Judged, Judgement, is_within, parent_of
from stepdiff.records.fingerprints import ModuleSource, Ranks, Role

Verdict = Literal["identical", "rounding", "differs", "unsure"]
Doubt = Literal["no floor", "unseeded", "real ranks", "near the floor", "nothing common", ""]

_RESULTS = (Role.OUTPUT, Role.INPUT_GRADIENT, Role.WEIGHT_GRADIENT, Role.LOSS_GRADIENT)
_ONLY_SEEN = (Role.SCORES, Role.CHOICE)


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


class Numbers:
    def __init__(self, a: Ranks, b: Ranks, floor: Floor | None, fake_peers: bool = False) -> None:
        self.a, self.b, self.floor, self._fake_peers = a, b, floor, fake_peers
        self.gaps = gaps_between(a, b)

    @cached_property
    def judgement(self) -> Judgement:
        return Judgement(self.gaps, self.floor or Floor([], []))

    @cached_property
    def steps(self) -> int:
        return max((gap.place.call.step for gap in self.gaps), default=0)

    @cached_property
    def first_inexact(self) -> Gap | None:
        """Where any bit first differs."""
        return next((g for g in self.gaps if not (g.is_exact or g.place.role in _ONLY_SEEN)), None)

    @cached_property
    def suspect(self) -> Judged | None:
        """The first that is above the floor, in the first step that has one beyond doubt. Other
        weights or data come before all else in their step."""
        suspects = self.judgement.suspects
        sure = [one for one in suspects if one.is_beyond_doubt][:1]
        if not (leading := sure or suspects[:1]):
            return None
        step = leading[0].gap.place.call.step
        near = [one for one in suspects if one.gap.place.call.step == step]
        if sure:
            near = [one for one in near if one is sure[0] or self._leads_to(one.gap, sure[0].gap)]
        return self._earliest(near[0], [one for one in suspects if one.is_beyond_doubt])

    @staticmethod
    def _leads_to(earlier: Gap, later: Gap) -> bool:
        if later.phase in ("weights", "input") or earlier.phase in ("reduction", "update"):
            return False
        return earlier.order < later.order

    def _earliest(self, first: Judged, others: list[Judged]) -> Judged:
        """A pipeline's ranks run different modules, and only the clock puts those in order."""
        if first.gap.phase not in ("input", "forward", "backward") or self._runs_alike_everywhere:
            return first
        same = [first, *(one for one in others if one.gap.order[:2] == first.gap.order[:2])]
        return min(same, key=lambda one: self.a[one.gap.rank].clock_us[one.gap.place])

    @property
    def _runs_alike_everywhere(self) -> bool:
        return len({frozenset(one.sources) for one in self.a.values()}) == 1

    @cached_property
    def doubt(self) -> Doubt:
        """Why there is no verdict."""
        if not self.gaps:
            return "nothing common"
        if self._fake_peers and not self._peers_mirror_alike:
            return "real ranks"
        if not self.first_inexact:
            return ""
        if any(one.is_beyond_doubt for one in self.judgement.suspects):
            return "" if self.floor or self._starts_apart else "no floor"
        if not self.floor:
            return "no floor"
        if self.floor.first_unrepeated:
            return "unseeded"
        return "near the floor" if self.suspect else ""

    @property
    def _starts_apart(self) -> bool:
        return bool(self.suspect and self.suspect.gap.phase == "weights")

    @property
    def _peers_mirror_alike(self) -> bool:
        """Fake peers repeat rank 0's shard, so another sharding makes other weights of it."""
        start = [gap for gap in self.gaps if gap.phase == "weights"]
        held = [gap.is_exact for gap in start if gap.place.role == Role.HELD]
        seen_alike = all(gap.is_exact for gap in start)
        return sharded_alike(self.a, self.b) and (seen_alike or not all(held))

    @property
    def verdict(self) -> Verdict:
        if self.doubt:
            return "unsure"
        return "differs" if self.suspect else "rounding" if self.first_inexact else "identical"

    @property
    def first_difference(self) -> Judged | None:
        return self.suspect if self.verdict == "differs" else None

    def source(self, module: str) -> ModuleSource | None:
        """On B's side."""
        return next((one.sources[module] for one in self.b.values() if module in one.sources), None)

    @cached_property
    def only_in(self) -> tuple[list[str], list[str]]:
        """The modules that ran on one side alone, without those inside them."""
        a, b = ({n: 0 for one in side.values() for n in one.sources} for side in (self.a, self.b))

        def outermost(mine: dict[str, int], theirs: dict[str, int]) -> list[str]:
            own = dict.fromkeys(name for name in mine if name not in theirs)
            return [name for name in own if not (name and parent_of(name) in own)]

        return outermost(a, b), outermost(b, a)

    @cached_property
    def shown(self) -> Gap | None:
        """The place whose step, microbatch and rank the ledger follows."""
        if self.suspect and self.doubt != "real ranks":
            return self.suspect.gap
        return self.first_inexact or next(iter(self.gaps), None)

    @cached_property
    def ledger(self) -> list[LedgerRow]:
        """In the order of execution."""
        if not self.shown or self.doubt == "real ranks":
            return []
        step, microbatch = self.shown.place.call[:2]
        worst: dict[tuple[Phase, str], Judged] = {}
        for one in self.judgement.all:
            gap, (call, role, _) = one.gap, one.gap.place
            in_pass = gap.phase in ("input", "forward", "backward")
            is_here = (gap.rank == self.shown.rank or gap.by_norm) and call.step == step
            if in_pass and (call.microbatch != microbatch or role not in (*_RESULTS, Role.BATCH)):
                continue
            key = gap.phase, call.module
            if is_here and (key not in worst or _rank_of(one, self) > _rank_of(worst[key], self)):
                worst[key] = one
        rows = sorted(worst.values(), key=lambda one: one.gap.order)
        return list(map(self._row, rows))

    def _row(self, one: Judged) -> LedgerRow:
        gap, module = one.gap, one.gap.place.call.module
        source = self.source(module)
        floor = one.floor if self.floor else math.nan
        figures = gap.relative, floor, one.times if self.floor else math.nan
        site = str(source.site) if source else ""
        return LedgerRow(gap.phase, module, tensor_name(gap), *figures, one.inputs_agree, site)

    def callers(self, module: str) -> list[ModuleSource]:
        """The module and those around it, from the nearest."""
        names = {name for one in self.b.values() for name in one.sources if is_within(module, name)}
        return [source for name in sorted(names, key=len)[::-1] if (source := self.source(name))]


def _rank_of(one: Judged, numbers: Numbers) -> tuple[bool, float, float]:
    return one is numbers.suspect, one.times, one.gap.relative


def tensor_name(gap: Gap) -> str:
    _, role, slot = gap.place
    if gap.phase in ("weights", "reduction", "update"):
        return slot + ", by norm" * gap.by_norm
    if role == Role.WEIGHT_GRADIENT:
        return f"gradient of {slot}"
    name = {Role.BATCH: "input", Role.LOSS_GRADIENT: "output gradient"}.get(role, str(role))
    return name if slot == "0" else f"{name} {slot}"
