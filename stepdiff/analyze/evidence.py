"""The figures that one set of alike runs can give. Claims and explanations are written on this.

Arms go by name. `against` defaults to the arm that an intervention follows, else to the baseline;
`a` and `b` default to the baseline and the candidate. Whatever is missing, failed, or not valid in
this world raises NotTested.
"""

import math
from functools import cache, cached_property
from statistics import fmean, median

from stepdiff.analyze.accuracy import difference as accuracy
from stepdiff.analyze.memory.ledger import MemoryLedger, memory_ledger
from stepdiff.analyze.readings import NotTested, Readings, attempt
from stepdiff.analyze.run_sets import RunSet
from stepdiff.analyze.time.difference import TimeDifference, shared_rounds, time_difference
from stepdiff.analyze.time.ledger import TimeLedger, TimeSide, calls_by_site, time_ledger, time_side
from stepdiff.analyze.units import Amount, Change, Deviation, Scale, Share
from stepdiff.case import Case, arm_args
from stepdiff.case.load import CONTROL
from stepdiff.case.recipe import arm_megatron
from stepdiff.case.versions import public_name
from stepdiff.megatron_facts.expected_bytes import ExpectedBytes, expected_for_run
from stepdiff.records.errors import InputError
from stepdiff.records.run import Rank, Run

__all__ = ["Evidence", "NotTested"]


class Evidence:
    def __init__(self, case: Case, runs: RunSet) -> None:
        self.case = case
        self.set = runs
        self.read = Readings(case, runs)
        self.baseline, self.candidate = case.baseline.name, case.candidate.name
        self.on_gpu = not runs.world.ratios_only
        self._memory_ledger = cache(self._make_memory_ledger)
        self._time_ledger = cache(self._make_time_ledger)
        self.calls_by_site = cache(lambda arm: calls_by_site(self.read.traces(arm)))
        self.as_profiled = cache(lambda arm: time_side(self.read.traces(arm)))

    # What was run

    def title(self, arm: str) -> str:
        return self.read.arm(arm).label.replace("{version}", self.version(arm) or "installed")

    def version(self, arm: str) -> str:
        return public_name(arm_megatron(self.case.settings[self.set.setting], self.read.arm(arm)))

    def args(self, arm: str) -> list[str]:
        return arm_args(self.case.settings[self.set.setting], self.read.arm(arm))

    def status(self, arm: str) -> str:
        return self.last_run(arm).status

    def error(self, arm: str) -> str:
        return self.last_run(arm).error

    def last_run(self, arm: str) -> Run:
        title = self.title(arm)
        if runs := [stored.run for stored in self.set.runs if stored.run.arm == arm]:
            return runs[-1]
        raise NotTested(f"{title}: not run")

    def followed(self, arm: str) -> str:
        this = self.read.arm(arm)
        return this.follows if this.role == "intervention" and this.follows else self.baseline

    def gap(self, a: str = "", b: str = "") -> Amount:
        """In what the case asks about."""
        return self.time_gap(a, b) if self.case.question == "time" else self.memory_gap(a, b)

    # Memory, of the fullest rank

    @cached_property
    def bytes(self) -> Scale:
        if self.on_gpu:
            return Scale("bytes")
        return Scale("bytes", self.read.memory(self.baseline).max_allocated_bytes)

    def peak(self, arm: str) -> Amount:
        return self.bytes(self.read.memory(arm).max_allocated_bytes)

    def held(self, arm: str) -> Amount:
        """Allocated at the end of an optimizer step."""
        return self.bytes(self.read.memory(arm).allocated_bytes)

    def reserved(self, arm: str) -> Amount:
        reading = self.read.memory(arm)
        reserved = reading.max_reserved_bytes or reading.reserved_bytes
        if not (self.on_gpu and reserved):
            raise NotTested("reserved memory needs a GPU", wrong_world=True)
        return self.bytes(reserved)

    def peak_change(self, arm: str, against: str = "") -> Share:
        before, after = map(self.read.memory, (against or self.followed(arm), arm))
        return Share(after.max_allocated_bytes / before.max_allocated_bytes - 1)

    def held_change(self, arm: str, against: str = "") -> Share:
        before, after = map(self.read.memory, (against or self.followed(arm), arm))
        return Share(after.allocated_bytes / max(before.allocated_bytes, 1) - 1)

    def expected_rows(self, arm: str) -> ExpectedBytes:
        run = self.read.stored(arm, "memory", self.read.memory_purpose)[-1].run
        try:
            return expected_for_run(self.case.model, run)
        except InputError as error:
            raise NotTested(str(error)) from error

    def expected(self, arm: str) -> Amount:
        return self.bytes(self.expected_rows(arm).total_bytes)

    def memory_ledger(self, a: str = "", b: str = "") -> MemoryLedger:
        return self._memory_ledger(a or self.baseline, b or self.candidate)

    def memory_gap(self, a: str = "", b: str = "") -> Amount:
        return self.peak(b or self.candidate) - self.peak(a or self.baseline)

    def memory_row(self, site: str, a: str = "", b: str = "") -> Amount:
        """The change at the peak, summed over the sites that contain this text."""
        rows = self.memory_ledger(a, b).rows
        return self.bytes(sum(row.delta_bytes for row in rows if site in row.site))

    def first_memory_site(self, a: str = "", b: str = "") -> str:
        return next((row.site for row in self.memory_ledger(a, b).rows if row.delta_bytes > 0), "")

    def snapshot_rank(self, a: str, b: str) -> int:
        """B's fullest rank, of those that both sides recorded."""
        ranks = sorted(self.read.snapshot_files(a).keys() & self.read.snapshot_files(b).keys())
        run = self.read.stored(b, "memory", "snapshot")[-1].run
        peaks = {rank.rank: rank.peak_allocated_bytes or 0 for rank in run.per_rank}
        return max(ranks, key=lambda rank: peaks.get(rank, 0), default=0)

    def _make_memory_ledger(self, a: str, b: str) -> MemoryLedger:
        rank = self.snapshot_rank(a, b)
        return memory_ledger(self.read.snapshot(a, rank), self.read.snapshot(b, rank))

    # Time

    @cached_property
    def ms(self) -> Scale:
        return Scale("ms", None if self.on_gpu else self._step_ms(self.baseline))

    def step(self, arm: str) -> Amount:
        """The mean of its processes' medians. Compare arms with `time_change`, not with this."""
        return self.ms(self._step_ms(arm))

    def _step_ms(self, arm: str) -> float:
        return fmean(median(run.step_ms.tolist()) for run in self.read.step_times(arm))

    def time_difference(self, arm: str, against: str = "") -> TimeDifference:
        a, b = map(self.read.step_times, (against or self.followed(arm), arm))
        if shared_rounds(a, b) and (difference := time_difference(a, b)):
            return difference
        raise NotTested(f"{self.title(arm)}: in no round with the arm it is compared with")

    def time_change(self, arm: str, against: str = "") -> Change:
        return Change.of(self.time_difference(arm, against))

    def is_slower(self, arm: str, against: str = "") -> bool:
        return self._verdict(arm, against) == "slower"

    def is_faster(self, arm: str, against: str = "") -> bool:
        return self._verdict(arm, against) == "faster"

    def _verdict(self, arm: str, against: str) -> str:
        if (verdict := self.time_change(arm, against).verdict) == "unsure":
            raise NotTested(f"{self.title(arm)}: the rounds are too few or too noisy to tell")
        return verdict

    def time_ledger(self, a: str = "", b: str = "") -> TimeLedger:
        return self._time_ledger(a or self.baseline, b or self.candidate)

    def time_gap(self, a: str = "", b: str = "") -> Amount:
        difference = self.time_difference(b or self.candidate, a or self.baseline)
        return self.ms(difference.b_ms - difference.a_ms)

    def time_row(self, site: str, a: str = "", b: str = "") -> Amount:
        """The largest change, with its callees', among the sites that contain this text."""
        rows = self.time_ledger(a, b).rows
        changes = [row.with_callees_ms for row in rows if site in row.site]
        return self.ms(max(changes, key=abs, default=0.0))

    def first_time_site(self, a: str = "", b: str = "") -> str:
        return next((row.site for row in self.time_ledger(a, b).suspects()), "")

    def calls(self, arm: str, site: str) -> int:
        """In a step, summed over the sites that contain this text."""
        return round(sum(calls for name, calls in self.calls_by_site(arm).items() if site in name))

    def time_side(self, arm: str) -> TimeSide:
        return time_side(self.read.traces(arm), self._step_ms(arm))

    def gpu_busy(self, arm: str) -> Amount:
        if gpu := self.time_side(arm).gpu:
            return self.ms(gpu.busy_ms)
        raise NotTested("no profile recorded a GPU", wrong_world=True)

    def _make_time_ledger(self, a: str, b: str) -> TimeLedger:
        steps = self.time_difference(b, a)
        control = attempt(self.read.traces, CONTROL) if a == self.baseline else None
        before, after = map(self.read.traces, (a, b))
        return time_ledger(before, after, steps.a_ms, steps.b_ms, control or ())

    # Accuracy

    def deviation(self, arm: str, against: str = "") -> accuracy.Deviation:
        found = accuracy.deviation(*map(self.read.losses, (against or self.followed(arm), arm)))
        if found is None:
            raise NotTested(f"{self.title(arm)}: no loss in the log")
        return found

    def loss_deviation(self, arm: str, against: str = "") -> Deviation:
        """The largest relative one, as the logs print the loss."""
        return _known(self.deviation(arm, against).max_loss_deviation, "loss")

    def grad_norm_deviation(self, arm: str, against: str = "") -> Deviation:
        """The largest relative one: at full precision, if the probe recorded that."""
        if exact := attempt(self._exact_grad_norm_deviations, arm, against):
            return Deviation(max(exact))
        return _known(self.deviation(arm, against).max_grad_norm_deviation, "grad norm")

    def first_grad_norm_deviation(self, arm: str, against: str = "") -> Deviation:
        """In step 1, before any update can have amplified it."""
        return Deviation(self._exact_grad_norm_deviations(arm, against)[0])

    def same_parameters(self, arm: str, against: str = "") -> bool:
        """Whether every rank's parameters are bit-identical after the last step."""
        a, b = (
            [rank.parameters_sha256 for rank in self._ranks(name)]
            for name in (against or self.followed(arm), arm)
        )
        if not (a and b and all(a) and all(b)):
            raise NotTested(f"{self.title(arm)}: no hash of the parameters")
        return a == b

    def _exact_grad_norm_deviations(self, arm: str, against: str) -> list[float]:
        a, b = (
            next((rank.grad_norms for rank in self._ranks(name) if rank.grad_norms), [])
            for name in (against or self.followed(arm), arm)
        )
        if not (a and b):
            raise NotTested(f"{self.title(arm)}: no grad norms at full precision")
        return [_relative(x, y) for x, y in zip(a, b, strict=False)]

    def _ranks(self, arm: str) -> list[Rank]:
        run = self.read.stored(arm, "accuracy", "timing")[0].run
        return sorted(run.per_rank, key=lambda rank: rank.rank)


def _known(value: float | None, what: str) -> Deviation:
    if value is None:
        raise NotTested(f"the logs have no {what}")
    return Deviation(value)


def _relative(reference: float | None, other: float | None) -> float:
    """A NaN, which is stored as None, counts as infinitely far, or `max` could pass it over."""
    if reference is None or other is None:
        return math.inf
    if other == reference:
        return 0.0
    distance = abs(other - reference) / abs(reference) if reference else math.inf
    return math.inf if math.isnan(distance) else distance
