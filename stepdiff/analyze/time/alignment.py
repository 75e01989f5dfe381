"""Lines two sides' traces up: the same names for the same sites, and the ranks that matter."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from statistics import mean, median

import numpy as np

from stepdiff.analyze.time.profile import Profile
from stepdiff.analyze.time.rank_waits import LABELS, own_work_us, split_collectives, tells_lateness
from stepdiff.read.source_paths import matching_paths
from stepdiff.records.recordings.trace import GARBAGE, PHASES, Trace

STRAGGLER = 0.05  # one rank's work must change by this share of a step more than the others'


def profiles(
    *sides: Sequence[Trace], rank: int | None = None, by_mean: bool = False
) -> tuple[list[str], list[Profile]]:
    """Return the sites' names, and for each side a profile that numbers the sites alike."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    renames = matching_paths(_paths(sides[0]), _paths(sides[1])) if len(sides) > 1 else {}
    comparable = len({trace.python_stacks for side in sides for trace in side}) == 1

    def site_of(name: str, phase: int) -> int:
        if not comparable and name not in LABELS:
            return numbers[f"({PHASES[phase]})"]
        path, _, function = name.rpartition(":")
        return numbers[f"{renames[path]}:{function}" if path in renames else name]

    def profile(side: Sequence[Trace]) -> Profile:
        parts = split_collectives(side, apart=all(map(tells_lateness, sides[:2])))
        kept = [at for at, trace in enumerate(side) if rank in (None, trace.rank)] or range(
            len(side)
        )
        return Profile([side[at] for at in kept], [parts[at] for at in kept], site_of, by_mean)

    made = list(map(profile, sides))
    if GARBAGE in numbers and len(made) > 1:
        _charge_garbage_to_its_maker(made, numbers[GARBAGE], len(numbers))
    return list(numbers), made


def _charge_garbage_to_its_maker(made: Sequence[Profile], garbage: int, sites: int) -> None:
    """A collection starts in whichever function allocates next. That is to blame only if it sets
    off most of the collections that one side has more than the other."""
    a, b = (np.bincount(p.issued_by, p.entered * (p.site == garbage), sites) for p in made[:2])
    more = b - a if b.sum() > a.sum() else a - b
    maker = int(more.argmax())
    if more[maker] > max(more.clip(min=0).sum(), a.sum() / 2, b.sum() / 2) / 2:
        for profile in made:
            nodes = (profile.site == garbage) & (profile.issued_by == maker)
            profile.site[nodes], profile.is_site[nodes] = maker, False


def rank_that_changed(a: Sequence[Trace], b: Sequence[Trace]) -> int | None:
    """Return the rank whose work changed alone, if any. An average over ranks would hide it."""
    own_a, own_b = _own_work_by_rank(a), _own_work_by_rank(b)
    change = {rank: own_b[rank] - own_a[rank] for rank in own_a if rank in own_b}
    if len(change) < 2 or not any(trace.waiting_us for trace in (*a, *b)):
        return None
    rank = max(change, key=lambda rank: abs(change[rank]))
    others = [abs(value) for other, value in change.items() if other != rank]
    step_us = min(mean(trace.step_us for trace in side) for side in (a, b))
    return None if abs(change[rank]) - 2 * median(others) < STRAGGLER * step_us else rank


def caveats(
    a: Sequence[Trace], b: Sequence[Trace], step_ms: tuple[float, float] | None
) -> list[str]:
    both = [*a, *b]
    found = []
    if not step_ms:
        found.append(
            "The time ledger's gap is the profile's, as a side has no unprofiled step time. The "
            "profiler slows each side differently: add logs of runs made without it."
        )
    elif any(side[0].step_us / 1000 < 0.8 * ms for side, ms in zip((a, b), step_ms, strict=True)):
        found.append("A trace's steps are shorter than its log's: are they of the same training?")
    stacks = {trace.python_stacks for trace in both}
    if stacks == {False}:
        found.append(
            "The traces have no Python stacks, so the rows are operators and the time between "
            "them is in the remainder. Profile with with_stack=True for rows by function."
        )
    elif len(stacks) > 1:
        found.append("Only some traces have Python stacks, so the rows are phases.")
    if unmarked := sorted({trace.counted_steps for trace in both if not trace.steps}):
        counts = " or ".join(map(str, unmarked))
        found.append(f"A trace has no step markers; by its optimizer it holds {counts} step(s).")
    if len({trace.gpu is None for trace in both}) > 1:
        found.append("Only some traces recorded the GPU, so their waits cannot be compared.")
    ranks_a, ranks_b = ({trace.rank for trace in side} - {None} for side in (a, b))
    if ranks_a and ranks_b and ranks_a != ranks_b:
        found.append("The two sides' traces are of different ranks, whose work may differ anyway.")
    return found


def _paths(traces: Sequence[Trace]) -> set[str]:
    return {name.rpartition(":")[0] for trace in traces for name in trace.names[: trace.sites]}


def _own_work_by_rank(traces: Sequence[Trace]) -> dict[int, float]:
    own = defaultdict(list)
    for trace in traces:
        if trace.rank is not None:
            own[trace.rank].append(own_work_us(trace))
    return {rank: mean(values) for rank, values in own.items()}
