"""Works out from two sides' fingerprints all that they say."""

import math
from functools import cached_property

from stepdiff.analyze.accuracy.floor import Floor
from stepdiff.analyze.accuracy.gaps import Gap, Phase, gaps_between, sharded_alike
from stepdiff.analyze.accuracy.judgement import Judged, Judgement, parent_of
from stepdiff.analyze.accuracy.numbers import Doubt, LedgerRow, Numbers, tensor_name
from stepdiff.analyze.accuracy.pipeline import DataFlow
from stepdiff.records.fingerprints import Ranks, Role

_RESULTS = (
    *(Role.BATCH, Role.PASSED, Role.OUTPUT),
    *(Role.INPUT_GRADIENT, Role.WEIGHT_GRADIENT, Role.LOSS_GRADIENT),
)
_ONLY_SEEN = (Role.SCORES, Role.CHOICE)


def numbers_of(a: Ranks, b: Ranks, floor: Floor | None, fake_peers: bool) -> Numbers:
    found = _Placing(a, b, floor, fake_peers)
    judgement, first = found.judgement, found.first_inexact
    return Numbers(
        doubt=found.doubt,
        steps=max((gap.place.call.step for gap in found.gaps), default=0),
        ranks=len(a),
        tensors=len(found.gaps),
        suspect=found.suspect,
        alike_the_suspect=found.alike_the_suspect,
        first_inexact=first,
        is_own_noise=bool(floor and first and floor.is_unrepeated_at(first)),
        first_unrepeated=floor.first_unrepeated if floor else None,
        first_flip=next(iter(judgement.flips), None),
        floor_after_flips=judgement.widened,
        shown=found.shown,
        ledger=found.ledger,
        sources=found.sources,
        only_in=found.only_in,
        other_layout=[*dict.fromkeys(one.gap.place.call.module for one in judgement.without_trace)],
        by_norm=any(gap.by_norm for gap in found.gaps),
        left_out=sorted({kind for one in (*a.values(), *b.values()) for kind in one.left_out}),
    )


class _Placing:
    def __init__(self, a: Ranks, b: Ranks, floor: Floor | None, fake_peers: bool) -> None:
        self.a, self.b, self.floor, self._fake_peers = a, b, floor, fake_peers
        self.gaps = gaps_between(a, b)
        self.judgement = Judgement(self.gaps, floor or Floor([], []))
        self.sources = {name: s for one in b.values() for name, s in one.sources.items()}

    @cached_property
    def first_inexact(self) -> Gap | None:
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
        """A pipeline's ranks run different modules, which the flow of data puts in order."""
        if first.gap.phase not in ("input", "forward", "backward"):
            return first
        flow = DataFlow(self.a, first.gap.place.call.step)
        if not flow.is_a_pipeline:
            return first
        same = [first, *(one for one in others if one.gap.order[:2] == first.gap.order[:2])]
        return min(same, key=lambda one: flow.order(one.gap))

    @cached_property
    def doubt(self) -> Doubt:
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
    def alike_the_suspect(self) -> tuple[int, int]:
        def kind(one: Judged) -> tuple[object, ...]:
            return one.gap.phase, one.gap.place.call.step, one.gap.place.role

        alike = [o for o in self.judgement.all if self.suspect and kind(o) == kind(self.suspect)]
        off, every = (
            len({(one.gap.place.call.module, one.gap.place.slot) for one in some})
            for some in ([one for one in alike if not one.agrees], alike)
        )
        return off, every

    @cached_property
    def only_in(self) -> tuple[list[str], list[str]]:
        a, b = ({n: 0 for one in side.values() for n in one.sources} for side in (self.a, self.b))

        def outermost(mine: dict[str, int], theirs: dict[str, int]) -> list[str]:
            own = dict.fromkeys(name for name in mine if name not in theirs)
            return [name for name in own if not (name and parent_of(name) in own)]

        return outermost(a, b), outermost(b, a)

    @cached_property
    def shown(self) -> Gap | None:
        if self.suspect and self.doubt != "real ranks":
            return self.suspect.gap
        return self.first_inexact or next(iter(self.gaps), None)

    @cached_property
    def ledger(self) -> list[LedgerRow]:
        if not self.shown or self.doubt == "real ranks":
            return []
        step, microbatch = self.shown.place.call[:2]
        worst: dict[tuple[Phase, str], Judged] = {}
        for one in (*self.judgement.all, *self.judgement.suspects):
            gap, (call, role, _) = one.gap, one.gap.place
            in_pass = gap.phase in ("input", "forward", "backward")
            is_here = (gap.rank == self.shown.rank or gap.by_norm) and call.step == step
            if in_pass and (call.microbatch != microbatch or role not in _RESULTS):
                continue
            key = gap.phase, call.module
            if is_here and (key not in worst or self._rank(one) > self._rank(worst[key])):
                worst[key] = one
        rows = sorted(worst.values(), key=lambda one: one.gap.order)
        return list(map(self._row, rows))

    def _row(self, one: Judged) -> LedgerRow:
        gap, module = one.gap, one.gap.place.call.module
        source = self.sources.get(module)
        floor = one.floor if self.floor else math.nan
        figures = gap.relative, floor, one.times if self.floor else math.nan
        site = str(source.site) if source else ""
        return LedgerRow(gap.phase, module, tensor_name(gap), *figures, one.inputs_agree, site)

    def _rank(self, one: Judged) -> tuple[bool, float, float]:
        return one is self.suspect, one.times, one.gap.relative
