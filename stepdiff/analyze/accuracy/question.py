"""Answers whether B computes the same numbers as A, from fingerprints and from logs."""

import math
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from stepdiff.analyze import units
from stepdiff.analyze.accuracy import words
from stepdiff.analyze.accuracy.difference import (
    Deviation,
    deviation,
    faults_in_words,
    grad_norm_faults,
)
from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.analyze.accuracy.numbers import Numbers, Verdict, tensor_name
from stepdiff.analyze.accuracy.runs import fingerprinted
from stepdiff.analyze.metric import Coverage, Direction, Metric
from stepdiff.analyze.question import Caveat, Question, Reading
from stepdiff.analyze.sides.coverage import first_stage_only
from stepdiff.records.recordings.fingerprints import Role

_DIRECTIONS: dict[Verdict, Direction] = {"differs": "up", "unsure": "unsure"}


class AccuracyQuestion(Question):
    name, quantity = "accuracy", "Accuracy"

    @cached_property
    def logs(self) -> Deviation | None:
        a, b = self.a.longest, self.b.longest
        return deviation(a, b, self._floor_of_logs) if a and b else None

    @cached_property
    def _floor_of_logs(self) -> Deviation | None:
        a, perturbed = self.a.longest, fingerprinted(self.a).series.get("perturbed")
        return deviation(a, perturbed) if a and perturbed and self.numbers else None

    @cached_property
    def numbers(self) -> Numbers | None:
        numbers = fingerprinted(self.b).against(fingerprinted(self.a))
        runs = [run for run in self.a.runs + self.b.runs if run.purpose == "fingerprints"]
        if numbers and first_stage_only(runs):
            return numbers.lacking("the later pipeline stages were simulated")
        return numbers

    @property
    def difference(self) -> Numbers | Deviation | None:
        return self.numbers or self.logs

    @cached_property
    def answer(self) -> Verdict | None:
        """Fingerprints decide, and logs can only add that the sides part."""
        numbers, logs = self.numbers, self.logs
        parts = bool(logs and logs.parts)
        if not numbers:
            return "differs" if parts else "unsure" if logs else None
        is_rounding = numbers.first_inexact and not numbers.suspect
        if parts and is_rounding and numbers.doubt in ("", "not compared"):
            return "differs" if self._floor_of_logs else "unsure"
        if parts and numbers.doubt != "unseeded":
            return "differs"
        if numbers.verdict == "identical" and logs and any(logs.largest.values()):
            return "rounding"
        return numbers.verdict

    @property
    def direction(self) -> Direction | None:
        """Return None if there are only logs and they do not part, since that proves nothing."""
        if not (self.answer and (self.numbers or self.answer == "differs")):
            return None
        return _DIRECTIONS.get(self.answer, "none")

    @property
    def first_difference(self) -> Gap | None:
        found = self.numbers and self.numbers.first_difference
        return found.gap if found else None

    @property
    def change(self) -> units.Share:
        """Return the size of the first difference, or 1 if the tensors cannot be subtracted."""
        found = self.numbers and (self.numbers.first_difference or self.numbers.later_difference)
        if gap := found and found.gap:
            return units.Share(gap.relative if math.isfinite(gap.relative) else 1)
        if self.answer == "differs" and self.logs:
            return units.Share(max(filter(None, self.logs.largest.values()), default=1))
        return units.Share(0)

    @property
    def gap(self) -> float:
        return float(self.change)

    @property
    def change_in_words(self) -> str:
        gap = self.first_difference
        return f"differs {words.size(gap)}" if gap else self.answer or "not compared"

    def verdict(self) -> Iterator[str]:
        if self.logs and self.logs.parts and not self.first_difference:
            yield words.parting(self.logs)
        yield from self.verdict_on_numbers()
        for side, other in ((self.b, self.a), (self.a, self.b)):
            if side.longest and other.longest and (other.longest.grad_norm > 0).any():
                own, shared = grad_norm_faults(side.longest), grad_norm_faults(other.longest)
                if alone := {what: at for what, at in own.items() if what not in shared}:
                    yield f"The grad norm of {side.name} alone {faults_in_words(alone)}."

    def verdict_on_numbers(self) -> Iterator[str]:
        if self.numbers:
            yield from words.verdict(self.numbers, self.a.name, self.b.name, self.answer)

    def readings(self) -> Iterator[Reading]:
        if self.numbers:
            yield Reading("numbers", "", "", self.change_in_words)
        logs = self.logs
        if not logs:
            return
        has_main_loss = logs.max_loss_deviation is not None
        unremarkable = logs.further_losses.keys() - logs.parts if has_main_loss else ()
        for name, share in logs.largest.items():
            size = f"up to {units.Deviation(share)}" if share else "equal"
            change = [] if share is None else [size]
            if (at := logs.first_nan.get(name)) is not None:
                change = [f"NaN or missing at iteration {at}", *(change if share else ())]
            if change and name not in unremarkable:
                label = "grad norm, as logged" if name == "grad norm" else name
                yield Reading(label, "", "", ", otherwise ".join(change))

    def caveats(self) -> Iterator[Caveat]:
        if not self.numbers:
            return
        for text in words.caveats(self.numbers, self.a.name, self.b.name):
            yield Caveat(text, names_modules=True)
        for text in words.allowances(self.numbers, self.a.name):
            yield Caveat(text, routine=True, names_modules=True)
        if fingerprinted(self.a).has_fake_peers and not self.numbers.doubt:
            yield Caveat(
                "The numbers were compared with simulated ranks that mirror rank 0. A fault that"
                " needs ranks with different data takes real ranks."
            )

    @cached_property
    def metrics(self) -> list[Metric]:
        """Return the numbers' difference. Its change is 0 if rounding explains it."""
        if not self.direction:
            return []
        differs = self.direction == "up"
        size = float(self.change) if differs else 0
        told = next(self.verdict()) if differs else ""
        numbers = Metric(
            key="numbers",
            a=0,
            b=size,
            change=size,
            least_effect=0,
            interval={"up": (math.ulp(0), math.inf), "unsure": (0, math.inf)}.get(self.direction),
            covered=self.covered,
            if_worse=told.rstrip(".").replace("The ", "the ", 1),
            if_unsure=self._why_unsure,
            takes_limit=False,
        )
        return [numbers]

    @property
    def _why_unsure(self) -> str:
        if self.numbers and self.numbers.doubt:
            return words.doubt(self.numbers, self.a.name)
        return "the numbers differ, and may or may not be within rounding"

    @cached_property
    def covered(self) -> Coverage:
        logs = Coverage((f"the logs of {self.logs.iterations} steps",) if self.logs else ())
        if self.a.longest and self.b.longest:
            alone = sorted(self.a.longest.losses.keys() ^ self.b.longest.losses.keys())
            logs += Coverage(not_compared=tuple(f"{name}, which one side lacks" for name in alone))
        if self.numbers:
            return words.coverage(self.numbers) + logs + self.scope
        # A user's files may have only logs. A case's runs could have taken fingerprints.
        gaps = ("only the logs were compared",) if self.a.planned and self.logs else ()
        lacking = Coverage(not_compared=(words.ALL_RESULTS,), gaps=gaps)
        return logs + lacking + self.scope

    def symptom(self, sign: int) -> Collection[str] | None:
        side = self.b if sign > 0 else self.a
        if not (self.answer == "differs" if self.answer else sign > 0):
            return None
        snapshots = map(side.snapshot, list(side.snapshot_files)[:1])
        frames = (f for one in snapshots for held in one.at_peak.holdings for f in held.stack)
        sites: set[str] = {frame.site for frame in frames}
        return sites.union(*(trace.names[: trace.sites] for trace in side.traces))

    def blamed(self) -> list[str]:
        """Return the site of the module's `forward`, then those of the modules around it.

        No module's code is to blame for the data, the loss, a reduction or an update.
        """
        gap = self.first_difference
        if not (gap and self.numbers) or gap.phase not in ("forward", "backward"):
            return []
        sources = self.numbers.callers(gap.place.call.module)
        sites = (one.site for one in sources if not one.site.startswith("torch/"))
        return [] if gap.place.role == Role.LOSS_GRADIENT else list(dict.fromkeys(sites))

    def as_json(self) -> Any:
        if not self.answer:
            return None
        numbers, logs = self.numbers, self.logs or Deviation(None, None, None, 0)
        found = numbers and numbers.first_difference
        later = numbers and numbers.later_difference
        return {
            "verdict": self.answer,
            "first_difference": found and self._place(found.gap) | {"floor": found.floor},
            "later_difference": later and self._place(later.gap) | {"floor": later.floor},
            "bits_first_differ": numbers
            and numbers.first_inexact
            and self._place(numbers.first_inexact),
            "steps": numbers.steps if numbers else 0,
            "only_in": numbers and dict(zip("ab", numbers.only_in, strict=True)),
            "renamed": numbers and numbers.renamed,
            "ledger": numbers and [row._asdict() for row in numbers.ledger],
            "max_loss_deviation": logs.max_loss_deviation,
            "max_grad_norm_deviation": logs.max_grad_norm_deviation,
            "further_losses": logs.further_losses,
            "first_divergence": logs.first_divergence,
            "iterations": logs.iterations,
        }

    def _place(self, gap: Gap) -> dict[str, Any]:
        step, microbatch, module, _ = gap.place.call
        source = self.numbers and self.numbers.sources.get(module)
        return {
            "step": step,
            "microbatch": microbatch,
            "rank": gap.rank,
            "phase": gap.phase,
            "module": module,
            "tensor": tensor_name(gap),
            "relative": gap.relative,
            "source": source and source._asdict(),
        }
