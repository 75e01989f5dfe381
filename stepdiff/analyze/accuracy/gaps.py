"""Estimates from fingerprints how far each tensor of one run is from that of another."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepdiff.records.recordings.fingerprints import (
    DETAILED_STEPS,
    Fingerprints,
    Place,
    Ranks,
    Role,
)

Phase = Literal["weights", "input", "forward", "backward", "reduction", "update"]
PHASES: dict[Role, Phase] = {
    Role.BATCH: "input",
    **dict.fromkeys((Role.INPUT, Role.SCORES, Role.CHOICE, Role.OUTPUT), "forward"),
    **dict.fromkeys((Role.LOSS_GRADIENT, Role.OUTPUT_GRADIENT), "backward"),
    **dict.fromkeys((Role.INPUT_GRADIENT, Role.WEIGHT_GRADIENT), "backward"),
    Role.REDUCED: "reduction",
    Role.BUFFER: "update",
}
_STAGES: dict[Phase, int] = {"weights": 0, "reduction": 2, "update": 3}  # all others are 1
_STARTS = {Role.WEIGHT: 1, Role.HELD: 0}  # the step that shows the initial weights
_STORED_TO = 1e-6  # norms are kept in float32


class Gap(NamedTuple):
    """The difference between the two sides' tensors at one place.

    For a weight in the phase `update`, it is that of the change since the weight was last recorded.
    """

    rank: int
    place: Place
    phase: Phase
    relative: float  # the norm of b - a over that of a; infinite if they cannot be subtracted
    scale: float  # the norm of b over that of a, less 1
    size: int
    size_b: int
    last_bit: float  # of A's dtype
    is_exact: bool
    is_finite: bool = True  # unless only one side has a NaN or an infinity
    by_norm: bool = False  # the sides shard it differently, so `relative` is the least it can be
    weight_over_update: float = 0.0
    position: int = 0  # in A's order of execution on this rank

    @property
    def is_late(self) -> bool:
        """Return whether this lies after the steps that are recorded module by module."""
        return self.place.call.step > DETAILED_STEPS

    @property
    def order(self) -> tuple[int, int, int, int]:
        return self.place.call.step, _STAGES.get(self.phase, 1), self.position, self.rank


def gaps_between(a: Ranks, b: Ranks) -> list[Gap]:
    """Return the gap at every place that both sides have, in the order of execution."""
    ranks = sorted(a.keys() & b.keys())
    alike = sharded_alike(a, b)
    found = [gap for rank in ranks for gap in _on_rank(rank, a[rank], b[rank], alike)]
    return sorted([*found, *(() if alike else _by_norm(a, b))], key=lambda gap: gap.order)


def sharded_alike(a: Ranks, b: Ranks) -> bool:
    """Return whether each rank's optimizer holds the same part of each weight on both sides."""
    sizes = [_shards(ranks) for ranks in (a, b)]
    common = {place for _, place in sizes[0]} & {place for _, place in sizes[1]}
    mine, theirs = ({k: v for k, v in side.items() if k[1] in common} for side in sizes)
    if mine != theirs:
        return False
    # Shards of one size may still be other parts. Then they differ, and what modules see does not.
    return _start_alike(a, b, Role.HELD, 0) or not _start_alike(a, b, Role.WEIGHT, 1)


def _shards(ranks: Ranks) -> dict[tuple[int, Place], int]:
    return {
        (rank, place): int(one.sizes[row])
        for rank, one in ranks.items()
        for place, row in one.rows.items()
        if place.role == Role.HELD and not place.call.step
    }


def _start_alike(a: Ranks, b: Ranks, role: Role, step: int) -> bool:
    pairs = [
        a[rank].hashes[row] == b[rank].hashes[b[rank].rows[place]]
        for rank in a.keys() & b.keys()
        for place, row in a[rank].rows.items()
        if (place.role, place.call.step) == (role, step) and place in b[rank].rows
    ]
    return bool(pairs) and all(pairs)


def _on_rank(rank: int, a: Fingerprints, b: Fingerprints, alike: bool) -> Iterator[Gap]:
    shards = () if alike else (Role.REDUCED, Role.HELD)
    places = [place for place in a.rows if place in b.rows and place.role not in shards]
    x, y = (np.array([side.rows[place] for place in places], int) for side in (a, b))
    # A weight after step 1 is told by its change, which is far smaller than the weight.
    before = _earlier_places(places)
    x0, y0 = (np.array([s.rows.get(p, -1) if p else -1 for p in before], int) for s in (a, b))
    changes = (x0 >= 0) & (y0 >= 0)
    (mine, norm_a), (theirs, norm_b) = _sketches(a, x, x0, changes), _sketches(b, y, y0, changes)
    relative, scale = _distances(mine, theirs, norm_a, norm_b)
    finite = (np.isnan(a.norms[x]) == np.isnan(b.norms[y])) & (
        np.isinf(a.norms[x]) == np.isinf(b.norms[y])
    )
    comparable = finite & (a.sizes[x] == b.sizes[y])
    exact = comparable & (a.hashes[x] == b.hashes[y])
    relative[exact], scale[exact] = 0, 0
    relative[~comparable], scale[~comparable] = math.inf, 0
    with np.errstate(all="ignore"):
        over = np.where(changes, np.nan_to_num(a.norms[x] / norm_a, nan=0, posinf=math.inf), 0)
    columns = (relative, scale, a.sizes[x], b.sizes[y], a.last_bits[x], exact, finite)
    rows = zip(places, *(column.tolist() for column in (*columns, over, changes)), strict=True)
    for position, (place, *figures, weight_over_update, is_change) in enumerate(rows):
        phase = PHASES.get(place.role) or ("update" if before[position] else "weights")
        if phase == "update" and not (is_change or place.role == Role.BUFFER):
            continue
        if place.role == Role.HELD and a.last_bits[x[position]] != b.last_bits[y[position]]:
            continue  # a master copy, and a weight whose optimizer keeps its master elsewhere
        shift = {"update": -(place.role == Role.WEIGHT), "weights": place.role == Role.HELD}
        if steps := shift.get(phase, 0):
            place = place._replace(call=place.call._replace(step=place.call.step + steps))
        yield Gap(rank, place, phase, *figures, False, weight_over_update, position)  # type: ignore[call-arg]


def _earlier_places(places: list[Place]) -> list[Place | None]:
    """Return, for each weight after its start, the place where it was recorded before.

    A weight that is first seen after its start gets a place that no side has.
    """
    latest: dict[tuple[str, Role, str], Place] = {}
    earlier: dict[Place, Place] = {}
    weights = (place for place in places if place.role in _STARTS)
    for place in sorted(weights, key=lambda place: place.call.step):
        call, role, slot = place
        if call.step > _STARTS[role]:
            start = place._replace(call=call._replace(step=-1))
            earlier[place] = latest.get((call.module, role, slot), start)
        latest[call.module, role, slot] = place
    return list(map(earlier.get, places))


def _sketches(
    side: Fingerprints, rows: NDArray, earlier: NDArray, changes: NDArray
) -> tuple[NDArray, NDArray]:
    projections = np.nan_to_num(side.projections[rows], posinf=1e38, neginf=-1e38)
    projections[changes] -= np.nan_to_num(side.projections[earlier[changes]], posinf=0, neginf=0)
    is_known = ~changes & np.isfinite(side.norms[rows])
    return projections, np.where(is_known, side.norms[rows], np.linalg.norm(projections, axis=1))


def _distances(a: NDArray, b: NDArray, norm_a: NDArray, norm_b: NDArray) -> tuple[NDArray, NDArray]:
    """Return the relative distances and the relative changes in norm.

    The part of b - a that lies along a is taken apart, so that a wrong factor reads exactly.
    """
    with np.errstate(all="ignore"):
        along = np.nan_to_num(((b - a) * a).sum(1) / (a * a).sum(1), posinf=0, neginf=0)
        across = np.linalg.norm(b - a - along[:, None] * a, axis=1) / norm_a
        found = np.hypot(along, across), norm_b / norm_a - 1
    relative, scale = (np.nan_to_num(one, nan=0, posinf=math.inf) for one in found)
    return np.maximum(relative, np.where(abs(scale) > _STORED_TO, abs(scale), 0)), scale


def _by_norm(a: Ranks, b: Ranks) -> Iterator[Gap]:
    """Compare the reduced gradients and the last weights by their mean square over all ranks.

    That is the same however a tensor is split or replicated.
    """
    mine, theirs = _mean_squares(a), _mean_squares(b)
    for position, (place, (x, size, last_bit)) in enumerate(mine.items()):
        if place in theirs and not place.slot.startswith("#"):
            y = theirs[place][0]
            is_finite = math.isfinite(x) == math.isfinite(y)
            scale = 0 if x == y or not math.isfinite(x) else math.sqrt(y / x) - 1 if x else math.inf
            scale = scale if is_finite else math.inf
            is_close = abs(scale) < _STORED_TO
            phase: Phase = "update" if place.role == Role.HELD else "reduction"
            figures = abs(scale), scale, size, size, last_bit, is_close, is_finite
            yield Gap(min(a), place, phase, *figures, by_norm=True, position=position)


def _mean_squares(ranks: Ranks) -> dict[Place, tuple[float, int, float]]:
    shards = defaultdict(list)
    for one in ranks.values():
        for place, row in one.rows.items():
            is_last = place.role == Role.HELD and 0 < one.final_step == place.call.step
            if is_last or place.role == Role.REDUCED:
                shards[place].append((one.norms[row] ** 2, one.sizes[row], one.last_bits[row]))
    return {
        place: (float(sum(squares) / sum(sizes)), int(max(sizes)), float(max(bits)))
        for place, rows in shards.items()
        for squares, sizes, bits in [zip(*rows, strict=True)]
    }
