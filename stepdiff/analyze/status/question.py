"""Does B run?"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stepdiff.analyze.question import Question
from stepdiff.analyze.series import Series, log_paths
from stepdiff.analyze.side import Side
from stepdiff.read.text import open_text
from stepdiff.records.run import Status

_FRAME = re.compile(r'File "<overlay>/([^"]+)", line \d+, in (\S+)')


class StatusQuestion(Question):
    name = "status"

    def verdict(self) -> Iterator[str]:
        return (f"A run of {side.name} {how}." for side in (self.a, self.b) if (how := _how(side)))

    def gate_failures(self, limit: float) -> Iterator[str]:
        if _how(self.b) and not _how(self.a):
            yield f"a run of {self.b.name} {_how(self.b)}"

    def blamed(self) -> list[str]:
        """Megatron's frames in the traceback that ended a run, innermost first."""
        for series in self.a.series + self.b.series:
            if series.run and not series.run.ok:
                return _raised_in(Path(series.name), series.run.error)
        return []

    def as_json(self) -> Any:
        return {"a": status_of(self.a), "b": status_of(self.b)}


def status_of(side: Side) -> Status | None:
    """Its worst. A log that shows no failure does not show that its run ended well.
    A run that stepdiff perturbed may fail through no fault of the script."""
    own = (one for one in side.series if not one.run or one.run.purpose != "perturbed")
    found = filter(None, map(_status, own))
    return max(found, key=lambda one: (one == Status.OUT_OF_MEMORY, one != Status.OK), default=None)


def _status(series: Series) -> Status | None:
    if series.log.oom:
        return Status.OUT_OF_MEMORY
    if series.log.crashed and (not series.run or series.run.ok):
        return Status.CRASHED
    return series.run.status if series.run else None


def _how(side: Side) -> str:
    status = status_of(side) or Status.OK
    return {Status.OK: "", Status.OUT_OF_MEMORY: "ran out of memory"}.get(status, "failed")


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
