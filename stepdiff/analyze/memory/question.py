"""Is B bigger?"""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, Self

from msgspec.structs import replace

from stepdiff.analyze.memory.difference import SAME_PEAK_WITHIN, MemoryDifference
from stepdiff.analyze.memory.leak import LEAKS_BEYOND
from stepdiff.analyze.memory.ledger import MemoryLedger, bytes_by_site
from stepdiff.analyze.memory.peaks import RESERVED_JUMP, Peaks, PeaksInFiles
from stepdiff.analyze.metric import Coverage, Metric
from stepdiff.analyze.question import MOSTLY, TELLING_ROWS, Caveat, Prediction, Question, Reading
from stepdiff.analyze.sides.coverage import first_stage_only, span
from stepdiff.analyze.sides.side import UNKNOWN_RANK
from stepdiff.analyze.status.question import status_of
from stepdiff.analyze.units import Scale, Share
from stepdiff.megatron_facts.flags import TO_GET_A_SNAPSHOT, TO_GET_MEMORY
from stepdiff.records.recordings.site import Site
from stepdiff.records.run import Status

LEAKS_FASTER = 2  # if A leaks too, B is worse only at this many times A's rate
PEAK, RESERVED, LEAK = "peak", "reserved", "leak"  # keys of its metrics, beside "peak on rank N"
HELD = "memory between steps"  # which no gate judges, as only the peak has to fit


class MemoryQuestion(Question):
    name, quantity = "memory", "Peak memory"
    how_it_predicts = (
        "The prediction is the gap's row for the function that the intervention moves. It"
        " overshoots if the peak then falls at another moment."
    )

    @cached_property
    def peaks(self) -> Peaks:
        return (Peaks if self.a.peak_from else PeaksInFiles)(self.a, self.b)

    @property
    def difference(self) -> MemoryDifference | None:
        return self.peaks.difference

    @property
    def ledger(self) -> MemoryLedger | None:
        return self.peaks.ledger

    @property
    def _memory(self) -> MemoryDifference:
        assert self.difference
        return self.difference

    @cached_property
    def metrics(self) -> list[Metric]:
        """Return the fullest rank's peak, each rank's peak, reserved memory and the leak rate."""
        found = [*self._peak_metrics(self.peaks), *self._later_metrics(), *self._leak_metrics()]
        return [replace(one, decides=self._decides) for one in found]

    @property
    def is_a_toys(self) -> bool:
        """Whether the figures are of a model that was scaled down for want of a GPU."""
        worlds = (run.where for run in self.a.runs + self.b.runs)
        return any(world.scale == "reduced" and not world.on_gpu for world in worlds)

    @property
    def why_not_dry(self) -> str:
        return next((run.why_not_dry for run in self.b.runs + self.a.runs if run.why_not_dry), "")

    @property
    def _decides(self) -> bool:
        """A toy's ratios can have the wrong sign, so they decide only for want of anything else."""
        return bool(self.why_not_dry) or not self.is_a_toys

    def standing(self) -> str:
        toy = "a toy's, of the scaled-down model, and may not hold at full size"
        if why := self.why_not_dry.rstrip("."):
            what = toy if self.is_a_toys else "that of a run on the CPU, where only ratios count"
            return f"The script cannot run dry ({why}), so this memory is {what}."
        if self.is_a_toys:
            return f"This memory is {toy}."
        return "This memory is predicted for an H100, by dry runs." if self.is_predicted else ""

    @property
    def followed(self) -> list[Metric]:
        """Reserved memory does not repeat exactly, and a leak shows in what stays between steps."""
        peaks = [one for one in self._peak_metrics(self.peaks) if one.key != RESERVED]
        ranks = sorted(peaks[1:], key=lambda one: one.key) if len(peaks) > 2 else []
        found = [replace(m, key=m.key.replace(PEAK, "peak memory")) for m in (*peaks[:1], *ranks)]
        return [*found[:1], *self._held, *found[1:]]

    @property
    def searched(self) -> list[Metric]:
        has_moved = any(one.direction != "none" for one in self.metrics)
        return self.metrics if has_moved else [*self.metrics, *self._held]

    def metric(self, key: str) -> Metric | None:
        return next(iter(self._held), None) if key == HELD else super().metric(key)

    @property
    def _held(self) -> list[Metric]:
        """Return what stays allocated between steps, if stepdiff's own runs have read it."""
        pairs = [(one.a, one.b) for one in self.peaks.ranks.values() if one.a and one.b]
        a, b = (max((pair[side].allocated_bytes for pair in pairs), default=0) for side in (0, 1))
        if not (a and self.a.runs and self.b.runs and self.metrics):
            return []
        return [replace(self.metrics[0], key=HELD, a=a, b=b, change=b / a - 1, if_worse="")]

    def sites_behind(self, key: str, sign: float) -> list[str]:
        if key != HELD or not self.ledger:
            return super().sites_behind(key, sign)
        moved = Counter(bytes_by_site(self.ledger.b.snapshot.between_steps))
        moved.subtract(bytes_by_site(self.ledger.a.snapshot.between_steps))
        sites = sorted(moved, key=lambda site: -moved[site] * sign)
        return [str(site) for site in sites if moved[site] * sign > 0 and Site(site).is_code]

    def _later_metrics(self) -> Iterator[Metric]:
        """Yield the metrics of the timing runs, which go on after a GPU's short snapshot."""
        for one in self._peak_metrics(self.peaks.later) if self.peaks.later else ():
            yield replace(
                one, key=f"{one.key} on timing runs", if_worse=f"in later steps, {one.if_worse}"
            )

    def shows_within(self, steps: int) -> bool:
        """Return whether every rank of both sides reaches its peak within this many steps."""
        runs = (one.run for one in self.a.memory_series + self.b.memory_series if one.run)
        curves = [rank.peak_by_step for run in runs for rank in run.per_rank]
        is_flat = (c and c[-1] <= (1 + LEAKS_BEYOND) * c[:steps][-1] for c in curves)
        return bool(curves) and all(is_flat) and not self.leaks_more

    def _peak_metrics(self, peaks: Peaks) -> Iterator[Metric]:
        def peak(key: str, name: str, pair: MemoryDifference) -> Metric:
            return Metric(
                key=key,
                a=pair.a_bytes,
                b=pair.b_bytes,
                change=pair.change,
                least_effect=SAME_PEAK_WITHIN,
                covered=self.covered,
                if_worse=f"{name} is {pair.change:.1%} higher",
            )

        if not peaks.difference:
            return
        yield peak(PEAK, self._peak, peaks.difference)
        for rank, pair in sorted(peaks.ranks.items(), key=lambda one: -one[1].change):
            whose = "a rank" if rank == UNKNOWN_RANK else f"rank {rank}"
            yield peak(f"{PEAK} on {whose}", f"peak memory on {whose}", pair)
        if peaks.reserved and peaks.has_a_gpu:
            reserved = peak(RESERVED, "reserved memory", peaks.reserved)
            yield replace(reserved, change=peaks.reserved_jump, least_effect=RESERVED_JUMP)

    def _leak_metrics(self) -> Iterator[Metric]:
        """Yield the leak rate. Its change is B's growth over the steps that were seen."""
        a, b = self.peaks.growth
        if not b:
            return
        change, interval = 0.0, None
        why = f"{self.b.name} leaks memory, so a longer run would pass the limit"
        if b.bytes_a_step > LEAKS_FASTER * (a.bytes_a_step if a else 0):
            change = b.share
            interval = (change if a else 0, math.inf)
        elif a and a.bytes_a_step > LEAKS_FASTER * b.bytes_a_step:
            change = -a.share
        if not a:
            why = f"{self.b.name} may leak memory, and {self.a.name} has too few readings to tell"
        yield Metric(
            key=LEAK,
            a=a.steady_rate if a else 0,
            b=b.steady_rate,
            change=change,
            least_effect=LEAKS_BEYOND,
            interval=interval,
            covered=self.covered,
            if_worse=f"memory leaks: {b}",
            if_unsure=why,
            smallest_change=change,
        )

    @property
    def leaks_more(self) -> bool:
        return bool((leak := self.metric(LEAK)) and leak.is_worse)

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

    @property
    def _peak(self) -> str:
        return "peak memory" if self._memory.peak_of == "allocated" else "peak reserved memory"

    def verdict(self) -> Iterator[str]:
        a, b, later = self.a, self.b, self._worse_later
        if self.direction == "none":
            what = (
                f"The fullest rank's {self._peak}" if self.peaks.grown else self._peak.capitalize()
            )
            if unmatched := self.peaks.unmatched(b):
                what = f"Where both sides report it, {self._peak}"
            elif later:
                what = f"Up to step {self.peaks.last_step}, {self._peak}"
            elif stage := first_stage_only(a.runs + b.runs):
                what = f"On {stage}, {self._peak}"
            yield f"{what} is the same{self.in_both}, within {SAME_PEAK_WITHIN:.0%}."
            if unmatched:
                yield f"But {unmatched}."
        elif self.direction and self.has_titles:
            more = "more" if self.gap > 0 else "less"
            yield f"{b.name} needs {abs(self.change)} {more} memory at its peak than {a.name}."
        elif self.direction:
            yield f"B's {self._peak} is {abs(self.change)} {'higher' if self.gap > 0 else 'lower'}."
        if self.peaks.grown:
            whose, pair = self.peaks.grown
            yield f"On {whose}, the peak of {b.name} is {Share(pair.change)} higher."
        if later:
            yield f"For {b.name} {later.if_worse}."
        for held in self._held:
            offsets_a_gain = held.is_worse and self.metrics[0].direction == "down"
            if offsets_a_gain or (held in self.searched and held.direction != "none"):
                yield f"Memory between steps changes by {Share(held.change).signed}."
        if self.peaks.reserved_jump:
            yield f"{b.name} reserves {Share(self.peaks.reserved_jump)} more memory."
        for side, grows in zip((a, b), self.peaks.growth, strict=True):
            if grows and grows.bytes_a_step:
                yield f"{side.name} may leak memory: {grows}."
        if self.difference and self.standing():
            yield self.standing()

    @property
    def _worse_later(self) -> Metric | None:
        """Return a metric of the timing runs that rises by more than it did in the first steps."""
        first = {one.key: max(one.change, 0) for one in self._peak_metrics(self.peaks)}
        for one in self._later_metrics():
            before = first.get(one.key.removesuffix(" on timing runs"), 0)
            if one.change > before + one.least_effect:
                return one
        return None

    def readings(self) -> Iterator[Reading]:
        if not (memory := self.difference):
            return
        show = self.scale.unit_for(memory.a_bytes).show
        sizes = []
        if memory.peak_of == "allocated":
            sizes.append(("peak allocated", memory.a_bytes, memory.b_bytes))
        if self.peaks.grown:
            whose, pair = self.peaks.grown
            sizes.append((f"peak on {whose}", pair.a_bytes, pair.b_bytes))
        if (a := memory.a) and (b := memory.b):
            sizes.append(("allocated between steps", a.allocated_bytes, b.allocated_bytes))
        if self.peaks.reserved and self.peaks.has_a_gpu:
            x, y = self.peaks.reserved.a_bytes, self.peaks.reserved.b_bytes
            if memory.a and memory.b and not self.peaks.reserved_jump:  # the rank of the rows above
                x, y = memory.a.most_reserved_bytes, memory.b.most_reserved_bytes
            sizes.append(("reserved", x, y))
        for name, x, y in sizes:
            if x and y:
                yield Reading(name, show(x), show(y), Share(y / x - 1).signed)

    def method(self) -> Iterator[str]:
        memory = self.difference
        if memory and memory.a and memory.b and memory.a.iteration == memory.b.iteration:
            is_alone = any(run.where.peers == "fake" for run in self.a.runs + self.b.runs)
            whose = "rank 0's" if is_alone and len(self.peaks.ranks) < 2 else "the fullest rank's"
            yield f"Memory is {whose} after iteration {memory.a.iteration}."
        elif memory and not memory.a and self.peaks.rank is not None and len(self.peaks.ranks) > 1:
            rank = self.peaks.rank
            yield f"The peak and its ledger are rank {rank}'s; reserved is the most on any."

    def caveats(self) -> Iterator[Caveat]:
        memory, a, b = self.difference, self.a, self.b
        for side, grows in zip((a, b), self.peaks.growth, strict=True):
            if grows and grows.bytes_a_step:
                yield Caveat(f"{side.name}: memory grows, as in a leak: a longer run peaks higher.")
            if unmatched := self.peaks.unmatched(side):
                yield Caveat(f"Not all memory could be compared: {unmatched}.")
        if self.peaks.reserved_jump and not b.runs:
            yield Caveat(
                f"{b.name} has reserved memory that it does not allocate: look for a CUDA graph's"
                " private pool, for another stream, or for fragments."
            )
        of_a, of_b = self.peaks.snapshot_ranks or (0, 0)
        both_named, several = (
            min(of_a, of_b) > UNKNOWN_RANK,
            len(a.snapshots) + len(b.snapshots) > 2,
        )
        if of_a != of_b and (both_named or several):
            yield Caveat("The sides' snapshots may be of different ranks, which hold other layers.")
        if not (memory and (x := memory.a) and (y := memory.b)):
            return
        ledger, most = self.ledger, 1 + SAME_PEAK_WITHIN
        own = self.peaks.ranks.get(self.peaks.rank or 0, memory) if self.peaks.grown else memory
        if ledger and a.peak_from and own.b_bytes > most * ledger.whole_b:
            yield Caveat(
                f"The peak of {b.name} comes after the first steps, which the memory ledger is of."
            )
        elif ledger and not a.peak_from:
            yield Caveat(
                "The logs show a higher peak than the snapshots, which are of another rank or"
                " moment. The figures are the logs', and the memory ledger is the snapshots'."
            )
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
        if (self.direction in ("up", "down") or ran_out) and not self.peaks.snapshot_ranks:
            yield TO_GET_A_SNAPSHOT

    @cached_property
    def covered(self) -> Coverage:
        gaps = tuple(self._gaps())
        if not self.difference:
            return replace(self.not_measured, gaps=gaps or self.not_measured.gaps)
        if last := (self.peaks.later or self.peaks).last_step:
            covered = Coverage((f"the peak up to step {last}",), gaps=gaps)
            covered += self._steps_after(last)
        else:
            covered = Coverage(("the peak in the snapshots",), gaps=gaps)
        if not all(self.peaks.growth):
            covered += Coverage(not_compared=("leaks, for which there are too few readings",))
        ranks = [str(rank) for rank in self.peaks.ranks if rank != UNKNOWN_RANK]
        if self.a.runs or self.b.runs:
            return covered + self.scope
        named = f"ranks {', '.join(ranks)}" if len(ranks) > 1 else "one rank"
        return covered + Coverage((named,), ("ranks that the files do not report",))

    def _steps_after(self, last: int) -> Coverage:
        """Return the steps that both sides ran after the last one whose memory was compared."""
        ran = min(
            max([run.steps for run in side.runs if run.ok], default=0) for side in (self.a, self.b)
        )
        if ran <= last:
            return Coverage()
        steps = span(last + 1, ran)
        return Coverage(not_compared=(steps,), gaps=(f"memory was not compared in {steps}",))

    def _gaps(self) -> Iterator[str]:
        memory = self.difference
        if not self._decides:
            yield "memory was measured only on a scaled-down model"
        if unmatched := self.peaks.unmatched(self.b):
            yield unmatched
        if self.peaks.last_step and not self.peaks.ranks and self._memory.peak_of == "allocated":
            yield "memory was read on different ranks or at different iterations"
        has = [
            bool(s.snapshot_files or any(one.memory for one in s.series)) for s in (self.a, self.b)
        ]
        if not memory and any(has):
            yield "the sides have no like readings of memory"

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
        if not (memory := self.difference):
            return None
        a, b = (grows and grows.bytes_a_step for grows in self.peaks.growth)
        reserved = self.peaks.reserved if self.peaks.has_a_gpu else None
        return {
            "a_bytes": memory.a_bytes,
            "b_bytes": memory.b_bytes,
            "a": memory.a and memory.a.as_json(),
            "b": memory.b and memory.b.as_json(),
            "change": memory.change,
            "peak_of": memory.peak_of,
            "predicted": self.is_predicted,
            "scaled_down": self.is_a_toys,
            "why_not_dry": self.why_not_dry,
            "reserved_a_bytes": reserved and reserved.a_bytes,
            "reserved_b_bytes": reserved and reserved.b_bytes,
            "leak_a_bytes": a,
            "leak_b_bytes": b,
            "ranks": [
                {"rank": rank, "a_bytes": pair.a_bytes, "b_bytes": pair.b_bytes}
                for rank, pair in self.peaks.ranks.items()
                if rank != UNKNOWN_RANK
            ],
        }
