"""Does B run?"""

import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from stepdiff.analyze.metric import Coverage, Metric
from stepdiff.analyze.question import Caveat, Question
from stepdiff.analyze.sides.series import Series, log_paths
from stepdiff.analyze.sides.side import Side
from stepdiff.megatron_facts.logs.endings import CRASH
from stepdiff.read.text import open_text
from stepdiff.records.questions import FLOOR
from stepdiff.records.recordings.log import Log
from stepdiff.records.run import Status

_FRAME = re.compile(r'File "<overlay>/([^"]+)", line \d+, in (\S+)')


class StatusQuestion(Question):
    name = "status"

    def verdict(self) -> Iterator[str]:
        for side in (self.a, self.b):
            if failed := _failed(side):
                yield f"{_some(failed, side).capitalize()} of {side.name} {_how(side)}."
            elif short := self._stopped_short(side):
                yield f"A run of {side.name} stops short{how_far(short[0].log)}."

    def caveats(self) -> Iterator[Caveat]:
        for side in (self.a, self.b):
            for one in self._stopped_short(side)[:1]:
                yield Caveat(
                    f"{side.name}: a run stops short{how_far(one.log)}, and its log does not say"
                    " why. It may have died, hung or still be running, or the log is incomplete."
                )

    def method(self) -> Iterator[str]:
        if cut := self._cut_alike:
            other = " other" if _failed(self.a) or _failed(self.b) else ""
            yield f"Every{other} log stops{how_far(cut)}."

    @cached_property
    def metrics(self) -> list[Metric]:
        """Return the share of the runs that failed."""
        a, b = _failure_rate(self.a), _failure_rate(self.b)
        failures = Metric(
            key="failure rate",
            a=a,
            b=b,
            change=b - a,
            least_effect=0,
            covered=self.covered,
            if_worse=f"{_some(_failed(self.b), self.b)} of {self.b.name} {_how(self.b)}",
            takes_limit=False,
        )
        return [failures]

    @cached_property
    def covered(self) -> Coverage:
        ended = f"how {_runs(self.a) + _runs(self.b)} runs ended"
        compared = (ended,) if _runs(self.a) and _runs(self.b) else ()
        return Coverage(compared, gaps=tuple(self._gaps())) + self.scope

    def _gaps(self) -> Iterator[str]:
        if 0 < _failure_rate(self.b) <= _failure_rate(self.a):
            yield "runs of both sides failed"
        for one in self._stopped_short(self.b)[:1]:
            yield f"a run of {self.b.name} stops short{how_far(one.log)}"
        a, b = (
            max((run.steps for run in side.runs if run.ok and run.purpose == "timing"), default=0)
            for side in (self.a, self.b)
        )
        if self.a.planned and a and b and a != b:  # both were asked for the same steps
            yield f"{self.a.name} ran {a} steps, and {self.b.name} {b}"

    @cached_property
    def _cut_alike(self) -> Log | None:
        """Return the longest log if all stop at one iteration, which means that they were cut."""
        loose = (one.log for one in self.a.series + self.b.series if not one.run)
        logs = [log for log in loose if len(log.iteration) and not (log.crashed or log.oom)]
        furthest = max(logs, key=lambda log: log.iteration[-1], default=None)
        alike = furthest and all(
            log.stops_short and log.iteration[-1] + log.interval > furthest.iteration[-1]
            for log in logs
        )
        return furthest if alike else None

    def _stopped_short(self, side: Side) -> list[Series]:
        short = [one for one in side.series if not one.run and one.log.stops_short]
        return [] if self._cut_alike else short

    def blamed(self) -> list[str]:
        """Return Megatron's frames in the traceback that ended a run, the innermost first."""
        for series in self.a.series + self.b.series:
            if series.run and not series.run.ok:
                return _raised_in(Path(series.name), series.run.error)
        return []

    def as_json(self) -> Any:
        return {"a": status_of(self.a), "b": status_of(self.b)}


def status_of(side: Side) -> Status | None:
    """Return how the side's worst run ended. A bare log with no failure in it gives None."""
    found = filter(None, map(_status, _own(side)))
    return max(found, key=lambda one: (one == Status.OUT_OF_MEMORY, one != Status.OK), default=None)


def how_far(log: Log) -> str:
    if not (len(log.iteration) and log.numbered):
        return ""
    planned = f" of {log.planned}" if log.planned else ""
    return f" after iteration {log.iteration[-1]}{planned}"


def _status(series: Series) -> Status | None:
    """The runner saw the exit status, so a traceback that its run survived does not count."""
    if series.log.oom:
        return Status.OUT_OF_MEMORY
    if series.run:
        return series.run.status
    return (series.log.death or CRASH).status if series.log.crashed else None


def _own(side: Side) -> list[Series]:
    """Leave out the runs that measure rounding. Only A has them, and perturbing may crash one."""
    return [one for one in side.series if not one.run or one.run.purpose not in FLOOR]


def _failed(side: Side) -> list[Series]:
    return [one for one in _own(side) if _status(one) not in (None, Status.OK)]


def _runs(side: Side) -> int:
    """Count the side's runs. A log with only arguments or memory is a part of another run."""
    return sum(bool(_status(one) or len(one.log.iteration)) for one in _own(side))


def _failure_rate(side: Side) -> float:
    return len(_failed(side)) / max(_runs(side), 1)


def _some(failed: list[Series], side: Side) -> str:
    return f"{len(failed)} of {_runs(side)} runs" if len(failed) > 1 else "a run"


def _how(side: Side) -> str:
    ran_out = all(_status(one) == Status.OUT_OF_MEMORY for one in _failed(side))
    return "ran out of memory" if ran_out else "failed"


def _raised_in(folder: Path, error: str) -> list[str]:
    ending = re.compile(rf"(\[rank\d+\]: )?[\w.]*{re.escape(error.partition(':')[0])}(:|$)")
    frames: list[str] = []
    fatal: list[str] = []
    for path in log_paths(folder):
        with open_text(path) as lines:
            for line in lines:
                if "Traceback (most recent call last)" in line:
                    frames = []
                elif frame := _FRAME.search(line):
                    frames.append(f"{frame[1]}:{frame[2]}")
                elif frames and ending.match(line):
                    fatal = frames
    return fatal[::-1]
