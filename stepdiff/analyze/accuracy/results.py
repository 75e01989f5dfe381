"""Lets a training's results outweigh what differs inside the model.

The results are the model's output, the reduced gradients, the weights' updates and the buffers. Two
models may store a weight transposed, or apply a factor in another module, and still be equal.
"""

from stepdiff.analyze.accuracy.completeness import changing
from stepdiff.analyze.accuracy.floor import LAST_BIT_OF_BF16
from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.analyze.accuracy.judgement import Judged, Judgement
from stepdiff.analyze.accuracy.matching import models_of
from stepdiff.analyze.accuracy.module_names import full_name
from stepdiff.records.recordings.fingerprints import Ranks, Role

# A fault fades on its way to the results. One that seems to fade by more was probably made up for.
FADES_BY_AT_MOST = 10


class Results:
    def __init__(self, a: Ranks, b: Ranks, judgement: Judgement) -> None:
        self._a, self._b, self._judgement = a, b, judgement
        models = {rank: models_of(one) for rank, one in a.items()}
        self.outputs = [
            one
            for one in judgement.all
            if one.gap.place.role == Role.OUTPUT
            and one.gap.place.call.module in models[one.gap.rank]
        ]
        self._state = [one for one in judgement.all if one.gap.phase in ("reduction", "update")]

    @property
    def are_exact(self) -> bool:
        every = (*self.outputs, *self._state)
        return bool(self.outputs and self._state) and all(one.gap.is_exact for one in every)

    def stored_differently(self) -> set[str]:
        """Return the weights and buffers that differ while the model's output agrees in every step.

        A buffer counts only if it is constant or has another size, as a mask or a cache may. Other
        buffers, such as a running mean, are results.
        """
        is_after_an_update = any(one.gap.place.call.step > 1 for one in self.outputs)
        if not (is_after_an_update and all(map(_is_close, self.outputs))):
            return set()
        state = changing(self._a, Role.BUFFER) | changing(self._b, Role.BUFFER)

        def is_only_stored(gap: Gap) -> bool:
            if gap.place.role == Role.BUFFER:
                return gap.size != gap.size_b or full_name(gap.place) not in state
            return gap.phase == "weights"

        gaps = (one.gap for one in self._judgement.suspects)
        return {full_name(gap.place) for gap in gaps if is_only_stored(gap)}

    def contradict(self, suspect: Judged) -> bool:
        """Return whether the results agree too well for the suspect to be a fault.

        Outputs for other batches say nothing, since the same data may be split in another way.
        """
        results = [*self._state, *(one for one in self.outputs if one.inputs_agree)]
        if not (self._state and all(one.agrees for one in results)):
            return False
        return suspect.times > FADES_BY_AT_MOST * max(one.times for one in results)


def _is_close(output: Judged) -> bool:
    """Without a floor every gap counts as agreeing, so the coarsest usual rounding stands in."""
    has_floor = output.floor < float("inf")
    return output.agrees if has_floor else output.gap.relative <= LAST_BIT_OF_BF16
