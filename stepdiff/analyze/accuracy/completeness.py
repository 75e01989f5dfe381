"""Finds what `identical` and `rounding` need to have been compared, and was not.

They need the trained weights, the buffers and the model's output, on every rank and up to the last
step. The sides are given after their names have been matched.
"""

import math
from collections import defaultdict
from collections.abc import Iterator

from stepdiff.analyze.accuracy.gaps import Gap, sharded_alike
from stepdiff.analyze.accuracy.matching import models_of
from stepdiff.analyze.accuracy.module_names import full_name, listed
from stepdiff.records.recordings.fingerprints import Ranks, Role


def not_compared(a: Ranks, b: Ranks, gaps: list[Gap]) -> Iterator[str]:
    """Yield a clause for each thing that is missing from the comparison."""
    if a.keys() != b.keys():
        yield f"one side has fingerprints of {len(a)} ranks, and the other of {len(b)}"
        return
    every = (*a.values(), *b.values())
    ends = {one.final_step for one in every}
    if 0 in ends:
        steps = max((gap.place.call.step for gap in gaps), default=0)
        yield ends_early(steps)
        return
    if len(ends) > 1:
        yield f"the steps after {min(ends)} were not compared, since not all runs made {max(ends)}"
        return
    yield from _weights(a, b, gaps, max(ends))
    if buffers := changing(a, Role.BUFFER) | changing(b, Role.BUFFER):
        compared = {full_name(gap.place) for gap in gaps if gap.place.role == Role.BUFFER}
        if missing := sorted(buffers - compared):
            yield f"these buffers were not compared: {listed(missing)}"
    yield from _outputs(a, b, max(ends))
    yield from (f"{tensor} could not be read" for one in every for tensor in one.unread)
    if all(map(_ends_in_nan, (a, b))):  # a NaN swallows every difference that came after it
        yield "both sides end with NaN in their weights"


def ends_early(steps: int) -> str:
    return f"the fingerprints end at step {steps}, and lack the last weights and the buffers"


def _ends_in_nan(side: Ranks) -> bool:
    return any(
        math.isnan(one.norms[row])
        for one in side.values()
        for (call, role, _), row in one.rows.items()
        if (role, call.step) == (Role.HELD, one.final_step)
    )


def _weights(a: Ranks, b: Ranks, gaps: list[Gap], last: int) -> Iterator[str]:
    """A weight counts as compared if its optimizer's copy was, or the one that its module sees."""
    seen, held = (changing(a, role) | changing(b, role) for role in (Role.WEIGHT, Role.HELD))
    is_alike = sharded_alike(a, b)
    if not is_alike and any(_has_only_nameless_weights(side) for side in (a, b)):
        held = {name for name in held if not name.startswith("#")}  # flat copies of the others
    updates = (gap for gap in gaps if gap.phase == "update" and gap.place.role != Role.BUFFER)
    compared = {
        full_name(gap.place)
        for gap in updates
        # A module sees a step's update only in the step after it.
        if gap.place.call.step == last - (gap.place.role == Role.WEIGHT)
    }
    if is_alike and any(name.startswith("#") for name in compared) and held <= compared:
        seen = set()  # the optimizers hold copies that have no names, and all were compared
    if missing := sorted((seen | held) - compared):
        yield f"these trained weights were not compared: {listed(missing)}"
    elif not compared:
        yield "no trained weight was compared"


def _has_only_nameless_weights(side: Ranks) -> bool:
    return all(name.startswith("#") for name in changing(side, Role.HELD))


def _outputs(a: Ranks, b: Ranks, last: int) -> Iterator[str]:
    for rank in a:
        models = models_of(a[rank]) | models_of(b[rank])
        mine, theirs = (
            {
                place
                for place in side[rank].rows
                if place.role == Role.OUTPUT
                and place.call.module in models
                and place.call.step <= last
            }
            for side in (a, b)
        )
        if silent := models - {place.call.module for place in mine | theirs}:
            yield f"no tensor was found in the output of {listed(sorted(silent))}"
        elif lone := mine ^ theirs:
            step, microbatch, module, _ = min(lone).call
            yield (
                f"only one side has output {min(lone).slot} of {listed([module])}"
                f" in step {step}, microbatch {microbatch}"
            )
        elif not any(place.call.step == last for place in mine):
            yield f"the model's output was not seen in step {last}"


def changing(side: Ranks, role: Role) -> set[str]:
    """Return the names of the weights or buffers that change during the run, or get a gradient."""
    hashes: dict[tuple[int, str], set[int]] = defaultdict(set)
    with_gradient = set()
    for rank, one in side.items():
        for place, row in one.rows.items():
            if place.role == role:
                hashes[rank, full_name(place)].add(int(one.hashes[row]))
            elif (role, place.role) == (Role.HELD, Role.REDUCED):
                with_gradient.add(full_name(place))
    return {name for (_, name), seen in hashes.items() if len(seen) > 1 or name in with_gradient}
