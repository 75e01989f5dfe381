"""A model of PyTorch's caching allocator that writes snapshots and keeps its own counters."""

import pickle
import random
from dataclasses import dataclass, field
from itertools import pairwise

MIB = 2**20
PREFIX = "/opt/venv/lib/python3.12/site-packages"


@dataclass(eq=False)
class Block:
    address: int
    size: int
    requested: int = 0
    state: str = "inactive"
    frames: list = field(default_factory=list)


def round_up(size, unit):
    return (size + unit - 1) // unit * unit


class Allocator:
    """`alloc(size, "lab/net.py:forward", ...)` takes the call path outermost first."""

    def __init__(self, prefix=PREFIX, first_line=1, expandable=False, max_split_size=None):
        self.prefix, self.first_line = prefix, first_line
        self.expandable, self.max_split_size = expandable, max_split_size
        self.segments = []  # (is small, blocks in order)
        self.events, self.notes = [], []
        self.allocated = self.peak = self.reserved = self.peak_reserved = 0
        self._top = 0x7F00_0000_0000

    def alloc(self, requested, *call_path):
        size = round_up(requested, 512)
        small = size <= MIB
        limit = self.max_split_size or float("inf")
        fits = [
            (block, blocks)
            for is_small, blocks in self.segments
            for block in blocks
            if is_small == small and block.state == "inactive" and block.size >= size
            if (block.size < limit if size < limit else block.size < size + 20 * MIB)
        ]
        block, blocks = min(fits, key=lambda fit: fit[0].size) if fits else self._grow(size, small)
        rest = block.size - size
        if rest >= 512 if small or self.expandable else rest > MIB and size < limit:
            blocks.insert(blocks.index(block) + 1, Block(block.address + size, rest))
            block.size = size
        block.requested, block.state = requested, "active_allocated"
        block.frames = [
            {"filename": f"{self.prefix}/{path}", "name": name, "line": self.first_line + depth}
            for depth, (path, name) in enumerate(site.split(":") for site in reversed(call_path))
        ]
        self._log("alloc", block.address, requested, block.frames)
        self.allocated += block.size
        self.peak = max(self.peak, self.allocated)
        return block

    def free(self, block, complete=True):
        block.state = "active_pending_free"
        self.allocated -= block.size
        self._log("free_requested", block.address, block.requested)
        if complete:
            self.complete(block)

    def complete(self, block):
        block.state, block.frames = "inactive", []
        self._log("free_completed", block.address, block.requested)
        blocks = next(blocks for _, blocks in self.segments if block in blocks)
        for left, right in reversed(list(pairwise(blocks))):
            if left.state == right.state == "inactive":
                left.size += right.size
                blocks.remove(right)

    def reserve(self, size):
        self._grow(size, small=False)

    def empty_cache(self):
        for segment in list(self.segments):
            block, *others = segment[1]
            if block.state == "inactive" and not others:
                self.segments.remove(segment)
                self.reserved -= block.size
                action = "segment_unmap" if self.expandable else "segment_free"
                self._log(action, block.address, block.size)

    def optimizer_step(self):
        for stage in ("START", "END"):
            name = "Optimizer.step#Adam.step"
            self.notes.append({"name": name, "stage": stage, "time_us": len(self.events)})

    def snapshot(self):
        return {
            "segments": [self._describe(blocks) for _, blocks in self.segments],
            "device_traces": [list(self.events)],
            "allocator_settings": {
                "expandable_segments": self.expandable,
                "max_split_size": self.max_split_size or -1,
            },
            "external_annotations": list(self.notes),
        }

    def save(self, path):
        path.write_bytes(pickle.dumps(self.snapshot()))
        return path

    def _grow(self, size, small):
        total = 2 * MIB if small else 20 * MIB if size < 10 * MIB else round_up(size, 2 * MIB)
        self._top -= total
        blocks = [Block(self._top, total)]
        self.segments.append((small, blocks))
        self._log("segment_map" if self.expandable else "segment_alloc", self._top, total)
        self.reserved += total
        self.peak_reserved = max(self.peak_reserved, self.reserved)
        return blocks[0], blocks

    def _log(self, action, address, size, frames=()):
        time = len(self.events) + 1
        self.events.append(
            {"action": action, "addr": address, "size": size, "time_us": time, "frames": [*frames]}
        )

    def _describe(self, blocks):
        return {
            "device": 0,
            "address": blocks[0].address,
            "total_size": sum(block.size for block in blocks),
            "is_expandable": self.expandable,
            "blocks": [
                {
                    "address": block.address,
                    "size": block.size,
                    "requested_size": block.requested,
                    "state": block.state,
                    "frames": block.frames,
                }
                for block in blocks
            ],
        }


def churn(seed, actions=300, **options):
    """An allocator after a random run of requests of every size class."""
    rng, allocator = random.Random(seed), Allocator(**options)
    live, awaiting = [], []
    for action in range(1, actions + 1):
        draw = rng.random()
        if draw < 0.5 or not live:
            size = rng.randint(1, rng.choice([600, MIB, MIB + 600, 4 * MIB, 50 * MIB]))
            site = f"lab/layers/part{rng.randrange(3)}.py:make{rng.randrange(3)}"
            path = rng.choice([[], ["lab/loop.py:main", site], ["lab/loop.py:main", site]])
            live.append(allocator.alloc(size, *path))
        elif draw < 0.8:
            allocator.free(live.pop(rng.randrange(len(live))))
        elif draw < 0.9:
            awaiting.append(live.pop(rng.randrange(len(live))))
            allocator.free(awaiting[-1], complete=False)
        elif draw < 0.98 and awaiting:
            allocator.complete(awaiting.pop(0))
        else:
            allocator.empty_cache()
        if action % 100 == 0:
            allocator.optimizer_step()
    return allocator
