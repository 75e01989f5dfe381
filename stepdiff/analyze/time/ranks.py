"""The spread over real ranks, and the rank that the others wait for."""

from statistics import fmean, median

from msgspec import Struct

from stepdiff.analyze.evidence import Evidence, NotTested, attempt
from stepdiff.analyze.time.rank_waits import occasional_waiting_us, own_work_us
from stepdiff.records.recordings.trace import Trace

STRAGGLES_BEYOND = 0.10  # a straggler works this share of a step longer than the usual rank


class RankTime(Struct, frozen=True):
    rank: int
    node: int
    step_ms: float  # the median of its own steps
    working: float | None  # the share of a usual profiled step in which it waits for no other rank


def rank_times(runs: Evidence, arm: str) -> list[RankTime]:
    steps: dict[tuple[int, int], list[float]] = {}
    for run in runs.runs_for(arm, "time"):
        for rank in run.per_rank:
            if rank.step_ms:
                steps.setdefault((rank.rank, rank.node), []).extend(rank.step_ms)
    if len(steps) < 2:
        raise NotTested("there is only one real rank", wrong_world=True)
    traces = attempt(runs.traces, arm) or []
    return [
        RankTime(rank, node, median(ms), _working([t for t in traces if t.rank == rank]))
        for (rank, node), ms in sorted(steps.items())
    ]


def straggler(ranks: list[RankTime]) -> RankTime | None:
    """Return the rank that the others wait for. It waits less, and seldom has longer steps."""
    usual_ms = median(rank.step_ms for rank in ranks)
    profiled = all(rank.working is not None for rank in ranks)
    own = {rank: rank.step_ms * ((rank.working or 0) if profiled else 1) for rank in ranks}
    slowest = max(ranks, key=own.__getitem__)
    others = median(ms for rank, ms in own.items() if rank != slowest)
    return slowest if own[slowest] - others > STRAGGLES_BEYOND * usual_ms else None


def _working(traces: list[Trace]) -> float | None:
    return fmean(map(_share_of_a_usual_step, traces)) if traces else None


def _share_of_a_usual_step(trace: Trace) -> float:
    """A rank that keeps the others waiting in one step of several is no straggler."""
    own_us = own_work_us(trace)
    return own_us / max(trace.step_us - occasional_waiting_us(trace), own_us, 1)
