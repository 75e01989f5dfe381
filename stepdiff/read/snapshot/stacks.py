"""Groups the blocks that are alive at an instant by the call path that asked for them."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterable
from typing import Any

from stepdiff.read.snapshot.replay import Block, Replay
from stepdiff.read.source_paths import frame_in, source_files
from stepdiff.records.recordings.site import Frame
from stepdiff.records.recordings.snapshot import AUTOGRAD, BEFORE_HISTORY, NO_STACK, Holding, Moment

MAX_NAME_LENGTH = 1000  # C++ templates reach this; no path or Python name does
BLOCKS_AROUND = 25_000  # on each side of the peak, which is a microbatch or more


def alive_at(tick: int, replay: Replay) -> list[Block]:
    return [block for block in replay.blocks if block.born <= tick < block.freed]


def sample_around(tick: int, replay: Replay) -> Iterable[Block]:
    """Return a block or a few from each of the places that allocate near a tick."""
    at = bisect(replay.blocks, tick, key=lambda block: block.born)
    near = replay.blocks[max(at - BLOCKS_AROUND, 0) : at + BLOCKS_AROUND]
    return {(len(b.frames), *map(id, b.frames[:4])): b for b in near if b.frames}.values()


class Stacks:
    """The call paths of some blocks, read together as a file's short name depends on the others."""

    def __init__(self, blocks: Iterable[Block], replay: Replay) -> None:
        self._stacks = _stacks({id(block.frames): block.frames or () for block in blocks})
        self._has_history = len(replay.allocated) > 1
        # The autograd engine runs on a thread of its own, which has no Python stack to record.
        self._frameless = AUTOGRAD if any(b.frames for b in replay.blocks if b.born) else NO_STACK

    @property
    def functions(self) -> tuple[Frame, ...]:
        return tuple(sorted({frame for stack in self._stacks.values() for frame in stack}))

    def moment(self, blocks: list[Block]) -> Moment:
        requested: Counter[tuple[tuple[Frame, ...], str]] = Counter()
        count = requested.copy()
        for block in blocks:
            stack = self._stacks[id(block.frames)]
            label = BEFORE_HISTORY if self._has_history and not block.born else self._frameless
            key = (stack, "" if stack else label)
            requested[key] += block.requested
            count[key] += 1
        holdings = [Holding(key[0], requested[key], count[key], key[1]) for key in sorted(count)]
        return Moment(tuple(holdings), sum(block.size - block.requested for block in blocks))


def _stacks(raw_stacks: dict[int, Any]) -> dict[int, tuple[Frame, ...]]:
    names = {
        id(frame): (frame["filename"][-MAX_NAME_LENGTH:], frame["name"][:MAX_NAME_LENGTH])
        for stack in raw_stacks.values()
        for frame in stack
    }
    files = source_files(filename for filename, _ in names.values())
    by_name = {name: frame_in(files[name[0]], name[1]) for name in set(names.values())}
    return {
        key: _essentials([by_name[names[id(frame)]] for frame in reversed(stack)])
        for key, stack in raw_stacks.items()
    }


def _essentials(stack: list[Frame]) -> tuple[Frame, ...]:
    known = [frame for frame in stack if frame.origin in ("program", "torch")]
    program = [frame for frame in known if frame.origin == "program"]
    if not program:
        return tuple(known)
    return (*program, known[-1]) if known[-1].origin == "torch" else tuple(program)
