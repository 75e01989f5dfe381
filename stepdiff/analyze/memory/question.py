"""Is B bigger?"""

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, Self

from msgspec import to_builtins

from stepdiff.analyze.memory.difference import SAME_PEAK_WITHIN, MemoryDifference, memory_difference
from stepdiff.analyze.memory.ledger import MemoryLedger, memory_ledger
from stepdiff.analyze.question import (
    MOSTLY,
    TELLING_ROWS,
    Caveat,
    Direction,
    Prediction,
    Question,
    Reading,
)
from stepdiff.analyze.status.question import status_of
from stepdiff.analyze.units import Scale, Share
from stepdiff.megatron_facts.flags import TO_GET_A_SNAPSHOT, TO_GET_MEMORY
from stepdiff.records.run import Status


class MemoryQuestion(Question):
    name, quantity = "memory", "Peak memory"
    how_it_predicts = (
        "The prediction is the gap's row for the function that the intervention moves. It"
        " overshoots if the peak then falls at another moment."
    )

    @cached_property
    def difference(self) -> MemoryDifference | None:
        """An arm's counters see every rank. Of someone's files, a snapshot is the best witness."""
        if not self.a.is_arm and self.ledger:
            return MemoryDifference(self.ledger.a.peak_bytes, self.ledger.b.peak_bytes)
        return memory_difference(self.a.memory_series, self.b.memory_series)

    @cached_property
    def rank(self) -> int | None:
        """B's fullest, of those that both sides have a snapshot of."""
        runs = (run for run in self.b.runs if run.purpose == "snapshot")
        peaks = {rank.rank: rank.peak_allocated_bytes or 0 for run in runs for rank in run.per_rank}
        ranks = sorted(self.a.snapshot_files.keys() & self.b.snapshot_files.keys())
        return max(ranks, key=lambda rank: peaks.get(rank, 0), default=None)

    @cached_property
    def ledger(self) -> MemoryLedger | None:
        if self.rank is None:
            return None
        return memory_ledger(self.a.snapshot(self.rank), self.b.snapshot(self.rank))

    @property
    def _memory(self) -> MemoryDifference:
        assert self.difference
        return self.difference

    @property
    def direction(self) -> Direction | None:
        if not self.difference:
            return None
        return "none" if abs(self.change) <= SAME_PEAK_WITHIN else "up" if self.gap > 0 else "down"

    @property
    def change(self) -> Share:
        return Share(self._memory.change)

    @property
    def gap(self) -> float:
        return self._memory.b_bytes - self._memory.a_bytes

    @property
    def scale(self) -> Scale:
        whole = self.ledger.whole_a if not self.difference and self.ledger else self._memory.a_bytes
        return Scale("bytes", max(whole, 1) if self.ratios_only else None)

    def verdict(self) -> Iterator[str]:
        a, b = self.a, self.b
        if self.direction == "none":
            both = f" in {b.name} and {a.name}" * a.is_arm
            yield f"Peak memory is the same{both}, within {SAME_PEAK_WITHIN:.0%}."
        elif self.direction and a.is_arm:
            more = "more" if self.gap > 0 else "less"
            yield f"{b.name} needs {abs(self.change)} {more} memory at its peak than {a.name}."
        elif self.direction:
            yield f"B's peak memory is {abs(self.change)} {'higher' if self.gap > 0 else 'lower'}."

    def readings(self) -> Iterator[Reading]:
        if not (memory := self.difference):
            return
        show = self.scale.unit_for(memory.a_bytes).show
        sizes = [("peak allocated", memory.a_bytes, memory.b_bytes)]
        if (a := memory.a) and (b := memory.b):
            sizes.append(("allocated between steps", a.allocated_bytes, b.allocated_bytes))
            if not self.ratios_only:
                sizes.append(("reserved", a.reserved_bytes or 0, b.reserved_bytes or 0))
        for name, x, y in sizes:
            if x and y:
                yield Reading(name, show(x), show(y), Share(y / x - 1).signed)

    def method(self) -> Iterator[str]:
        memory = self.difference
        if memory and memory.a and memory.b and memory.a.iteration == memory.b.iteration:
            yield f"Memory is the fullest rank's after iteration {memory.a.iteration}."

    def caveats(self) -> Iterator[Caveat]:
        memory, a, b = self.difference, self.a, self.b
        if not (memory and (x := memory.a) and (y := memory.b)):
            return
        if x.iteration != y.iteration:
            yield Caveat(
                f"Memory was read at different iterations: {x.iteration} in {a.name},"
                f" {y.iteration} in {b.name}. The peak is never reset, and rises once optimizer"
                " state exists."
            )
        elif x.iteration == 1:
            yield Caveat(
                "Memory is compared after iteration 1, the last at which both sides print it. The "
                "usual peak, with optimizer state beside the activations, comes later."
            )
        in_a, in_b = ({m.rank or 0 for s in side.series for m in s.memory} for side in (a, b))
        if not in_a & in_b:
            yield Caveat(
                f"Memory was read on different ranks: {x.rank or 0} in {a.name},"
                f" {y.rank or 0} in {b.name}."
            )

    def to_decide(self) -> Iterator[str]:
        memory = self.difference
        read_after = {line.iteration for line in (memory.a, memory.b) if line} if memory else {1}
        if 1 in read_after or len(read_after) > 1:
            yield TO_GET_MEMORY

    def to_explain(self) -> Iterator[str]:
        ran_out = any(series.log.oom for series in self.a.series + self.b.series)
        if (self.direction in ("up", "down") or ran_out) and self.rank is None:
            yield TO_GET_A_SNAPSHOT

    def gate_failures(self, limit: float) -> Iterator[str]:
        if self.difference and self.change > limit:
            yield f"peak memory is {self.change:.1%} higher"

    def symptom(self, sign: int) -> Collection[str] | None:
        side, worse = (self.b, (None, "up")) if sign > 0 else (self.a, ("down",))
        if self.direction not in worse and status_of(side) != Status.OUT_OF_MEMORY:
            return None
        rows = self.ledger.suspects(sign) if self.ledger else []
        return [row.site for row in rows[:TELLING_ROWS]]

    def predict(self, intervention: Self) -> Prediction | None:
        if not (self.ledger and intervention.ledger):
            return None
        sign = 1 if intervention.a is self.a else -1
        moved = {row.site: sign * row.delta for row in intervention.ledger.rows}
        undone = [r for r in self.ledger.suspects() if moved.get(r.site, 0) >= MOSTLY * r.delta]
        if not undone or undone[0].delta < SAME_PEAK_WITHIN * self.ledger.whole_a:
            return None
        return Prediction(sign * undone[0].delta, (undone[0].site,))

    def as_json(self) -> Any:
        return self.difference and to_builtins(self.difference) | {"change": float(self.change)}
