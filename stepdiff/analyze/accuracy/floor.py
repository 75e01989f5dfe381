"""Measures the floor: how far rounding alone moves each tensor.

The baseline is set against a rerun, and against a run whose every module is off in its last bits.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable
from statistics import median
from typing import NamedTuple

from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.records.recordings.fingerprints import OF_CHOICES, Role

FEW_NUMBERS, MANY_NUMBERS = 16, 256
NORM_IS_STEADIER = 3  # rounding has no direction, so it moves a long tensor's norm far less
BETAS_IN_FP32 = 3e-5  # 1 - 0.999 is no more exact than this
LAST_BIT_OF_BF16 = 2**-8
NOT_A_LAST_BIT = 100  # times the last bit
_ONE_OF_A_GROUP = re.compile(r"^(weight|bias)\d+$")  # as Transformer Engine names them


class Limit(NamedTuple):
    relative: float
    scale: float

    def times_exceeded_by(self, gap: Gap) -> float:
        if gap.is_exact or math.isinf(self.relative):
            return 0.0
        pairs = ((gap.relative, self.relative), (abs(gap.scale), self.scale))
        return max(seen / limit if limit else math.inf if seen else 0.0 for seen, limit in pairs)


class Floor:
    def __init__(self, repeated: list[Gap], perturbed: list[Gap]) -> None:
        self.repeated = repeated
        self._measured: dict[Hashable, Limit] = {}
        self._held_bits = {
            _parameter(gap): gap.last_bit for gap in perturbed if gap.place.role == Role.HELD
        }
        updates = defaultdict(list)
        for gap in (*repeated, *perturbed):
            most = self._measured.get(key := _floor_key(gap), Limit(0, 0))
            self._measured[key] = Limit(max(most[0], gap.relative), max(most[1], abs(gap.scale)))
        for gap in perturbed:
            if gap.phase == "update":
                updates[gap.place.call.step, gap.place.role].append(gap.relative)
        self._usual_update = {key: median(values) for key, values in updates.items()}

    @property
    def first_unrepeated(self) -> Gap | None:
        """Return where the baseline first differs from its rerun, if that is beyond rounding."""
        real = [gap for gap in self.repeated if gap.place.role not in (*OF_CHOICES, Role.BUFFER)]
        first = next((gap for gap in real if not gap.is_exact), None)
        coarsest = max((gap.last_bit for gap in real), default=0)
        return first if first and first.relative > NOT_A_LAST_BIT * min(coarsest, 1e-3) else None

    def is_unrepeated_at(self, gap: Gap) -> bool:
        return any(own.place == gap.place and not own.is_exact for own in self.repeated)

    def measured(self, gap: Gap) -> float:
        return self._measured.get(_floor_key(gap), Limit(0, 0)).relative

    def limit(self, gap: Gap, rerouted: float = 0.0, same_gradients: bool = False) -> Limit:
        """Return how far rounding may move this tensor.

        `rerouted` is the share of tokens that changed their expert. `same_gradients` says that
        every gradient so far was identical, so that an update should hardly differ.
        """
        is_given = gap.phase in ("weights", "input")
        measured = self._measured.get(_floor_key(gap), Limit(0 if is_given else math.inf, 0))
        relative = max(measured.relative, 0 if is_given else rerouted)
        least = gap.last_bit
        if gap.phase == "update" and gap.place.role != Role.BUFFER:
            relative = self._of_update(gap, relative, rerouted, same_gradients)
            least = self._last_bit_of_update(gap)
        if gap.size < FEW_NUMBERS:  # its floor is a single draw
            relative *= 4
        relative = max(relative, least)
        if gap.size < MANY_NUMBERS:
            return Limit(relative, relative)
        return Limit(
            relative, min(relative, max(measured.scale, relative / NORM_IS_STEADIER, least))
        )

    def _of_update(self, gap: Gap, measured: float, rerouted: float, same_gradients: bool) -> float:
        """Allow for Adam, whose first steps follow a gradient's sign, which rounding can flip."""
        usual = self._usual_update.get((gap.place.call.step, gap.place.role), 0)
        if same_gradients:
            return min(max(measured, usual), LAST_BIT_OF_BF16)
        return max(measured, usual, rerouted**0.5, gap.size**-0.5)

    def _last_bit_of_update(self, gap: Gap) -> float:
        """Allow for a master weight's last bit, which moves a few numbers of its bf16 copy."""
        master = self._held_bits.get(_parameter(gap), gap.last_bit)
        tipped = max((master * gap.last_bit) ** 0.5, 2 * gap.last_bit / gap.size**0.5)
        return max(BETAS_IN_FP32, tipped * gap.weight_over_update)


def _floor_key(gap: Gap) -> Hashable:
    """Return a key that is equal for the tensors that share a floor.

    All ranks and microbatches share one, and so do all steps of a short tensor. The experts of a
    grouped module share one too, since a token may leave any of them.
    """
    call, role, slot = gap.place
    slot = _ONE_OF_A_GROUP.sub(r"\1", slot)
    is_short = gap.size < FEW_NUMBERS and role != Role.REDUCED  # a shard's size tells nothing
    return 0 if is_short else call.step, call.module, role, slot, gap.phase


def _parameter(gap: Gap) -> tuple[str, str]:
    return gap.place.call.module, gap.place.slot
