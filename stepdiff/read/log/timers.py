"""Reads the timers that Megatron prints after an iteration line."""

from collections.abc import Iterator

from stepdiff.megatron_facts.logs.timers import BLOCK, IN_A_LINE, IN_A_TABLE, OF_A_STEP

MAX_BLOCKS = 2000
MAX_BLOCK_CHARS = 2**18  # each rank may have a line for each timer
_STRAY_LINES = 3  # of other ranks, that may stand between two of a block

Timers = dict[str, float]  # ms a step, on the slowest rank


def timer_blocks(text: str, most: int) -> Iterator[tuple[int, Timers]]:
    """Yield at most `most` blocks of timers, each with its position in the text."""
    for found in BLOCK.finditer(text):
        if most <= 0:
            return
        if found[1]:
            timers = {name: float(ms) for name, ms in IN_A_LINE.findall(found[1])}
        else:
            timers = _table(text, found.end())
        most -= 1
        if timers := {name: ms for name, ms in timers.items() if OF_A_STEP.fullmatch(name)}:
            yield found.start(), timers


def _table(text: str, start: int) -> Timers:
    timers: Timers = {}
    name, strays, limit = "", 0, start + MAX_BLOCK_CHARS
    while strays <= _STRAY_LINES and (end := text.find("\n", start + 1, limit)) > 0:
        line, start = text[start:end][-300:], end
        if "\0" in line or "(ms)" in line:
            break
        if not (entry := IN_A_TABLE.search(line)):
            strays += bool(line.strip())
            continue
        name, strays = entry[1] or entry[4] or name, 0
        if ms := entry[2] or entry[3]:
            timers[name] = max(float(ms), timers.get(name, 0))
    return timers
