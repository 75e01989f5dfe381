"""Puts the places of a pipeline's ranks in order, by the tensors that flow between them.

Clocks cannot: those of two nodes differ, and a host does not wait for what its GPU receives.
"""

from collections import defaultdict
from typing import NamedTuple

from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.records.recordings.fingerprints import Call, Ranks, Role

_RECEIVED = (Role.INPUT, Role.BATCH)


class _Point(NamedTuple):
    rank: int
    position: int  # in that rank's order of execution


class DataFlow:
    """The flow in one step. A call's stage is how often its input has passed between ranks."""

    def __init__(self, ranks: Ranks, step: int) -> None:
        self._ends: dict[tuple[int, Call], int] = {}  # where each call's forward pass ended
        self._hops: dict[int, list[tuple[_Point, _Point]]] = defaultdict(list)  # by microbatch
        made: dict[tuple[int, int, int], _Point] = {}
        received: list[tuple[tuple[int, int, int], _Point]] = []
        for rank, one in sorted(ranks.items()):
            seen = set()
            for position, ((call, role, _), row) in enumerate(one.rows.items()):
                if call.step != step or role not in (*_RECEIVED, Role.OUTPUT):
                    continue
                self._ends[rank, call] = position
                tensor = call.microbatch, int(one.hashes[row]), int(one.sizes[row])
                # Ranks make zeros and whole numbers alike without sending them.
                if tensor in seen or not (one.norms[row] and one.last_bits[row]):
                    continue
                seen.add(tensor)
                if role == Role.OUTPUT:
                    made.setdefault(tensor, _Point(rank, position))
                else:
                    received.append((tensor, _Point(rank, position)))
        for tensor, receiver in received:
            if tensor in made:
                self._hops[tensor[0]].append((made[tensor], receiver))
        self._stages = {number: _stages(hops) for number, hops in self._hops.items()}
        self._runs_alike = len({frozenset(one.sources) for one in ranks.values()}) == 1

    @property
    def is_a_pipeline(self) -> bool:
        return bool(self._hops) or not self._runs_alike

    def order(self, gap: Gap) -> tuple[int, ...]:
        """Return a sort key: the microbatch, the stages forward, and then the stages backward."""
        call, is_backward = gap.place.call, gap.phase == "backward"
        if call.microbatch in self._stages:
            end = _Point(gap.rank, self._ends.get((gap.rank, call), gap.position))
            stage = _stage_at(end, self._stages[call.microbatch])
        else:
            stage = gap.rank  # no hop was seen; in Megatron, later stages have higher ranks
        return call.microbatch, is_backward, -stage if is_backward else stage, *gap.order


def _stages(hops: list[tuple[_Point, _Point]]) -> dict[_Point, int]:
    """Return the stage that begins at each receiving point."""
    stages = {receiver: 1 for _, receiver in hops}
    for _ in hops:  # no chain is longer
        later = {receiver: _stage_at(sender, stages) + 1 for sender, receiver in hops}
        if later == stages:
            break
        stages = later
    return stages


def _stage_at(point: _Point, stages: dict[_Point, int]) -> int:
    begun = (n for at, n in stages.items() if at.rank == point.rank and at <= point)
    return max(begun, default=0)
