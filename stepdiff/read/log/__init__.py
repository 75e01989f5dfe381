"""Read a training log in one pass, a piece at a time."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

import msgspec
import numpy as np

from stepdiff.megatron_facts.log_wording import TRAINING_BEGINS
from stepdiff.read.log import table
from stepdiff.read.log.alike_lines import AlikeLines, alike_lines
from stepdiff.read.log.facts import FactFinder
from stepdiff.read.log.lines import (
    ITERATION_START,
    MAX_ENTRY_CHARS,
    MEMORY_START,
    STARTS,
    IterationLine,
    iteration_line,
    memory_line,
)
from stepdiff.read.text import open_text
from stepdiff.records.errors import KindNotRead
from stepdiff.records.log import Log, MemoryReading

PIECE_CHARS = 2**20
MAX_LINE_CHARS = 16 * 2**20
MAX_MEMORY_LINES = 50_000
STAMPED_LINES = 1000

_COLOUR = re.compile(r"\x1b(?:\[[0-9;:?]*[A-Za-z]|\(B)")
_ESCAPED_COLOUR = re.compile(r"(?:\\(?:u001[bB]|x1[bB]|033|e)|\^\[|#033|[\u241b\ufffd])?\[[0-9;]+m")
# What torchrun, MPI, Slurm, Ray and container logs put before every line, wrapped or not.
_LAUNCHER = re.compile(
    r"\n(?:\[[a-z]+\d+\]:|\[\d+,\d+\]<std\w+>:| {0,4}\d{1,6}: |\([^()\n]{0,80}pid=[^()\n]{0,80}\) "
    r"|\d{4}-\d\d-\d\dT[\d:.+-]{8,24}Z? (?:std\w+ [FP] )?)+"
)
_PASTED = {
    "\0": "",
    "*": "",  # Markdown's emphasis
    "`": "",
    "\ufeff": "",
    "\u200b": "",
    "\xa0": " ",
    "\u202f": " ",
}
_ESCAPED = {"\\|": "|", "\\/": "/", "\\_": "_", "\\[": "[", "\\]": "]"}
_HTML = {"&nbsp;": " ", "&#124;": "|", "&gt;": ">", "<br>": "\n"}
_STAMP = re.compile(r"\[(\d{4}-\d\d-\d\d)\s+(\d\d:\d\d:\d\d(?:\.\d+)?)\]\s*iteration\s+(\d{1,9})/")


def scan_log(path: Path) -> Log:
    """The log's values as printed. A rank's log may have only arguments, or nothing."""
    scanner = _Scanner()
    for piece in _pieces(path):
        scanner.add(piece)
    return scanner.finish()


def why_no_readings(log: Log) -> str:
    if log.crashed:
        return "no iteration lines: the run crashed before it logged a step"
    ranks = log.facts.get("world_size") or log.arguments.get("world_size")
    if ranks or log.arguments or log.facts:
        return (
            f"no iteration lines. The last rank{f' of {ranks}' if ranks else ''} prints them, so a "
            "multi-node job needs the last node's log; or the run ended before it logged one."
        )
    return (
        "no iteration lines or memory lines of Megatron's, and not a trace, snapshot or launch "
        "script. The last rank prints iteration lines: a multi-node job needs the last node's log."
    )


def merge_logs(logs: Sequence[Log]) -> Log:
    """The per-rank or per-node logs of one launch, as one."""
    if len(logs) < 2:
        return logs[0] if logs else Log()
    memory = {(line.iteration, line.rank): line for log in logs for line in log.memory}
    return msgspec.structs.replace(
        max(reversed(logs), key=lambda log: len(log.iteration)),
        memory=_in_order(memory),
        oom=any(log.oom for log in logs),
        crashed=any(log.crashed for log in logs),
        arguments={name: value for log in logs for name, value in log.arguments.items()},
        facts={name: value for log in logs for name, value in log.facts.items()},
        versions={name: value for log in logs for name, value in log.versions.items()},
        notes=list(dict.fromkeys(note for log in logs for note in log.notes)),
    )


def _in_order(memory: dict[tuple[int, int | None], MemoryReading]) -> list[MemoryReading]:
    return sorted(memory.values(), key=lambda line: (line.iteration, line.rank or 0))


def _pieces(path: Path) -> Iterator[str]:
    """Clean text, cut only where no wrapped line is under way."""
    held, pieces = "", 0
    with open_text(path) as stream:
        while block := stream.read(max(PIECE_CHARS, len(held))):
            held += block
            if not block.endswith("\n"):
                held += stream.readline(MAX_LINE_CHARS)
            if len(held) - held.rfind("\n", 0, -1) > MAX_LINE_CHARS:
                raise KindNotRead(
                    f"{path}: has a line longer than the limit of {MAX_LINE_CHARS // 2**20} MiB"
                )
            if len(block) < PIECE_CHARS:
                break
            cut = _safe_cut(held)
            yield _cleaned(held[:cut] + "\n")
            held, pieces = held[cut:], pieces + 1
    # A file of one line was pasted, not cut off, so its last value is whole.
    yield _cleaned(held if pieces or "\n" in held else held + "\n")


def _safe_cut(text: str) -> int:
    tail = max(0, len(text) - MAX_ENTRY_CHARS)
    entry = ITERATION_START.search(text, tail) or MEMORY_START.search(text, tail)
    if not entry:
        return text.rfind("\n") + 1
    bracket = text.rfind("[", max(0, entry.start() - 40), entry.start())  # its clock or its rank
    return entry.start() if bracket < 0 or "|" in text[bracket : entry.start()] else bracket


def _cleaned(text: str) -> str:
    for pasted, plain in _PASTED.items():
        if pasted in text:
            text = text.replace(pasted, plain)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    for sign, escapes in (("\\", _ESCAPED), ("&", _HTML)):
        for escaped, plain in escapes.items() if sign in text else ():
            text = text.replace(escaped, plain)
    return text


class _Scanner:
    def __init__(self) -> None:
        self.log = Log()
        self.table = table.Table()
        self.facts = FactFinder(self.log)
        self.memory: dict[tuple[int, int | None], MemoryReading] = {}
        self.start_rows: list[int] = []
        self.skipped: dict[int, int] = {}
        self.nans: dict[int, int] = {}
        self.unread = 0
        self.last_piece = ""

    def add(self, text: str) -> None:
        alike = alike_lines(text)
        rest = alike.rest
        if "[0m" in rest:
            rest = _ESCAPED_COLOUR.sub("", rest)
        if "|" in rest:
            rest = _LAUNCHER.sub("\n", rest)
        if len(self.table) < STAMPED_LINES:
            self._add_stamps(text)
        self._add_iterations(alike, rest)
        self._add_memory(rest)
        self.facts.add(text, rest)
        self.last_piece = text or self.last_piece

    def _add_iterations(self, alike: AlikeLines, rest: str) -> None:
        lines: list[IterationLine] = []
        positions = []
        for start in ITERATION_START.finditer(rest):
            if line := iteration_line(rest, start):
                lines.append(line)
                positions.append(start.start())
            else:
                self.unread += 1
        beginnings = [found.start() for found in TRAINING_BEGINS.finditer(rest)]
        for position, rows in zip(beginnings, _alike_before(rest, beginnings), strict=True):
            self.start_rows.append(len(self.table) + rows + bisect_left(positions, position))
        self.table.extend(alike, lines, _alike_before(rest, positions))
        self.skipped.update((line.iteration, line.skipped) for line in lines if line.skipped)
        self.nans.update((line.iteration, line.nans) for line in lines if line.nans)

    def _add_memory(self, rest: str) -> None:
        for start in MEMORY_START.finditer(rest):
            if len(self.memory) >= MAX_MEMORY_LINES:
                return
            line = memory_line(rest, start)
            if line and (line.reserved_bytes is not None or rest.find("\n", start.end()) > 0):
                self.memory[line.iteration, line.rank] = line
            else:
                self.unread += 1

    def _add_stamps(self, text: str) -> None:
        for day, clock, iteration in _STAMP.findall(text):
            try:
                moment = datetime.fromisoformat(f"{day} {clock}+00:00")
            except ValueError:
                continue
            self.log.stamps[int(iteration)] = moment.timestamp()

    def finish(self) -> Log:
        columns = self.table.take()
        rows = len(columns["flags"])
        columns["flags"][[row for row in self.start_rows if row < rows]] |= STARTS
        self.unread += table.drop_cut_lines(columns, _ends_within_a_line(self.last_piece))
        table.settle(columns)
        flags = columns.pop("flags")
        if self.unread:
            self.log.notes.append(f"{self.unread} cut-off or garbled line(s) were left out")
        if len(self.memory) >= MAX_MEMORY_LINES:
            self.log.notes.append(f"only the first {MAX_MEMORY_LINES:,} memory lines were read")
        return msgspec.structs.replace(
            self.log,
            **columns,
            starts=columns["iteration"][np.flatnonzero(flags & STARTS)].tolist(),
            skipped_steps=sum(self.skipped.values()),
            nan_steps=sum(self.nans.values()),
            memory=_in_order(self.memory),
        )


def _alike_before(rest: str, positions: list[int]) -> list[int]:
    """How many alike lines, each of which left a zero in `rest`, precede each position."""
    counts, total, previous = [], 0, 0
    for position in positions:
        total += rest.count("\0", previous, position)
        counts.append(total)
        previous = position
    return counts


def _ends_within_a_line(text: str) -> bool:
    """Whether the file stops in an iteration line, short of the fields of the line before."""
    lines = text[-2 * MAX_ENTRY_CHARS :].split("\n")
    start = ITERATION_START.search(lines[-1])
    if not start or not iteration_line(lines[-1], start):
        return False
    earlier = [line for line in lines[:-1] if ITERATION_START.search(line)]
    if not earlier or len(ITERATION_START.findall(lines[-1])) > 1:
        return False
    keys, earlier_keys = (re.findall(r"\|([^|:]+):[^|]*\d", x) for x in (lines[-1], earlier[-1]))
    return bool(earlier_keys) and earlier_keys[-1] not in keys
