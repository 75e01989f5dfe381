"""Does B compute the same?"""

from collections.abc import Collection, Iterator
from functools import cached_property

from stepdiff.analyze import units
from stepdiff.analyze.accuracy.difference import Deviation, deviation
from stepdiff.analyze.question import Question, Reading

GRAD_NORM_STRAYS_BEYOND = 0.1


class AccuracyQuestion(Question):
    name, quantity = "accuracy", "Accuracy"

    @cached_property
    def difference(self) -> Deviation | None:
        a, b = self.a.longest, self.b.longest
        return deviation(a, b) if a and b else None

    def verdict(self) -> Iterator[str]:
        if self.difference and self.difference.first_divergence is not None:
            yield f"The losses part at iteration {self.difference.first_divergence}."

    def readings(self) -> Iterator[Reading]:
        if found := self.difference:
            largest = {"loss": found.max_loss_deviation, "grad norm": found.max_grad_norm_deviation}
            for name, share in largest.items():
                if share is not None:
                    change = f"up to {units.Deviation(share)}" if share else "equal"
                    yield Reading(name, "", "", change)

    def symptom(self, sign: int) -> Collection[str] | None:
        found, side = self.difference, self.b if sign > 0 else self.a
        norm = (found and found.max_grad_norm_deviation) or 0
        if not (found.first_divergence or norm > GRAD_NORM_STRAYS_BEYOND if found else sign > 0):
            return None
        snapshots = map(side.snapshot, list(side.snapshot_files)[:1])
        frames = (f for one in snapshots for held in one.at_peak.holdings for f in held.stack)
        sites: set[str] = {frame.site for frame in frames}
        return sites.union(*(trace.names[: trace.sites] for trace in side.traces))
