"""Compares two sides' fingerprints: finds the first difference, any doubt, and the ledger."""

import math
from functools import cached_property

from stepdiff.analyze.accuracy.completeness import not_compared
from stepdiff.analyze.accuracy.floor import Floor
from stepdiff.analyze.accuracy.gaps import Gap, Phase, gaps_between, sharded_alike
from stepdiff.analyze.accuracy.judgement import UNRELATED, Judged, Judgement
from stepdiff.analyze.accuracy.matching import match
from stepdiff.analyze.accuracy.module_names import full_name, listed
from stepdiff.analyze.accuracy.numbers import Doubt, LedgerRow, Numbers, tensor_name
from stepdiff.analyze.accuracy.pipeline import DataFlow
from stepdiff.analyze.accuracy.results import Results
from stepdiff.records.recordings.fingerprints import OF_CHOICES, Ranks, Role

_IN_THE_LEDGER = (
    *(Role.BATCH, Role.PASSED, Role.OUTPUT),
    *(Role.INPUT_GRADIENT, Role.WEIGHT_GRADIENT, Role.LOSS_GRADIENT),
)
_OF_STORED_TENSORS = (Role.WEIGHT, Role.WEIGHT_GRADIENT, Role.REDUCED, Role.HELD, Role.BUFFER)


def numbers_of(a: Ranks, b: Ranks, floor: Floor | None, fake_peers: bool) -> Numbers:
    matched = match(a, b)
    found = _Comparison(a, matched.b, floor, fake_peers)
    judgement, first = found.judgement, found.first_inexact
    return Numbers(
        doubt=found.doubt,
        steps=found.steps,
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
        only_in=matched.only_in,
        other_layout=[*dict.fromkeys(one.gap.place.call.module for one in judgement.without_trace)],
        by_norm=any(gap.by_norm for gap in found.gaps),
        left_out=sorted({kind for one in (*a.values(), *b.values()) for kind in one.left_out}),
        is_to_the_end=all(one.final_step for one in (*a.values(), *b.values())),
        not_compared=found.not_compared,
        renamed=matched.renamed,
    )


class _Comparison:
    def __init__(self, a: Ranks, b: Ranks, floor: Floor | None, fake_peers: bool) -> None:
        self.a, self.b, self.floor, self._fake_peers = a, b, floor, fake_peers
        self.sources = {name: s for one in b.values() for name, s in one.sources.items()}
        self._judge(gaps_between(a, b))
        self._stored_differently = self._results.stored_differently()
        if self._stored_differently:
            self._judge([gap for gap in self.gaps if not self._is_stored_differently(gap)])
        if self._results.are_exact:
            self.judgement.dismiss_suspects()

    def _judge(self, gaps: list[Gap]) -> None:
        self.gaps = gaps
        self.judgement = Judgement(gaps, self.floor or Floor([], []))
        self._results = Results(self.a, self.b, self.judgement)

    def _is_stored_differently(self, gap: Gap) -> bool:
        is_stored = gap.place.role in _OF_STORED_TENSORS
        return is_stored and full_name(gap.place) in self._stored_differently

    @property
    def steps(self) -> int:
        ended = min(one.final_step for one in (*self.a.values(), *self.b.values()))
        return ended or max((gap.place.call.step for gap in self.gaps), default=0)

    @cached_property
    def not_compared(self) -> list[str]:
        clauses = list(dict.fromkeys(not_compared(self.a, self.b, self.gaps)))
        if names := sorted(self._stored_differently):
            clauses.append(
                "the model's output agrees, but these hold other numbers, perhaps in another"
                f" layout: {listed(names)}"
            )
        outputs = (one.gap for one in self._results.outputs if one.gap.last_bit)
        unrelated = next((gap for gap in outputs if gap.relative > UNRELATED), None)
        if unrelated and self.floor and not self.suspect:
            step = unrelated.place.call.step
            clauses.append(f"by step {step}, rounding alone makes the model's outputs unrelated")
        return clauses

    @cached_property
    def first_inexact(self) -> Gap | None:
        return next((g for g in self.gaps if not (g.is_exact or g.place.role in OF_CHOICES)), None)

    @cached_property
    def suspect(self) -> Judged | None:
        """Return the first tensor above the floor, in the first step with one beyond doubt.

        Other weights or other data come before all else in their step.
        """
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
        """Return the suspect that a pipeline's data reaches first, or `first` if there is none."""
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
        incomplete: Doubt = "not compared" if self.not_compared else ""
        if not self.first_inexact:
            return incomplete
        if any(one.is_beyond_doubt for one in self.judgement.suspects):
            if not self.floor:
                return "" if self._starts_apart else "no floor"
            is_contradicted = self.suspect and self._results.contradict(self.suspect)
            return "results agree" if is_contradicted else ""
        if not self.floor:
            return "no floor"
        if self.floor.first_unrepeated:
            return "unseeded"
        return "near the floor" if self.suspect else incomplete

    @property
    def _starts_apart(self) -> bool:
        return bool(self.suspect and self.suspect.gap.phase == "weights")

    @property
    def _peers_mirror_alike(self) -> bool:
        """Fake peers repeat rank 0's shard, so two shardings give two different models."""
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
            if in_pass and (call.microbatch != microbatch or role not in _IN_THE_LEDGER):
                continue
            key = gap.phase, call.module
            if is_here and (key not in worst or self._priority(one) > self._priority(worst[key])):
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

    def _priority(self, one: Judged) -> tuple[bool, float, float]:
        return one is self.suspect, one.times, one.gap.relative
