"""Collects a log's memory lines, without those of an earlier run in the same file."""

from collections import defaultdict

from stepdiff.records.recordings.log import MemoryReading

MAX_MEMORY_LINES = 50_000


class MemoryLines:
    def __init__(self) -> None:
        # By rank and iteration, each with the number of iteration lines before it.
        self._lines: dict[int | None, dict[int, tuple[int, MemoryReading]]] = defaultdict(dict)
        self._count = 0

    @property
    def is_full(self) -> bool:
        return self._count >= MAX_MEMORY_LINES

    def add(self, line: MemoryReading, row: int) -> None:
        if self.is_full:
            return
        own = self._lines[line.rank]
        if line.iteration in own and own[line.iteration][1] != line:  # the rank began again
            while line.iteration in own:
                own.popitem()
                self._count -= 1
        self._count += line.iteration not in own
        own[line.iteration] = row, line

    def since(self, row: int, iteration: int) -> list[MemoryReading]:
        """Return the readings of the run that begins at this row and iteration.

        Other ranks may print theirs just before that line.
        """
        return in_order(
            [
                line
                for own in self._lines.values()
                for at, line in own.values()
                if not row or at > row or (at == row and line.iteration == iteration)
            ]
        )


def in_order(lines: list[MemoryReading]) -> list[MemoryReading]:
    return sorted(lines, key=lambda line: (line.iteration, line.rank or 0))
