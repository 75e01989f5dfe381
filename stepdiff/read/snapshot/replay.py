"""Replays one device's allocator history into the life of every block and segment.

Time is counted in ticks: tick N is the state after the Nth allocation or free, tick 0 the state
in which the history found the allocator.

The history is undone from the snapshot's final state to find what it began with, and then played
forward. As in torch, a block stops counting when its free is requested.
"""

import sys
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from stepdiff.read.snapshot.blocks import BlockSizes

Raw = dict[str, Any]
NEVER = sys.maxsize
_FREES = ("free_requested", "free_completed", "free")
_OF_BLOCKS = {"alloc", *_FREES}


class Block(Struct, gc=False):
    address: int
    requested: int
    size: int
    frames: Any
    born: int = 0
    freed: int = NEVER  # from here on it no longer counts as allocated
    reusable: int = NEVER  # later than `freed` if another stream was using it


class Segment(Struct, gc=False):
    address: int
    size: int
    born: int = 0
    freed: int = NEVER


class History:
    """What the replay needs to know beforehand, from one pass: there can be millions of events."""

    def __init__(self, events: list[Raw]) -> None:
        self.events = events
        self.first_at: dict[int, Raw] = {}  # by address: its first allocation or free
        self.of_segments: list[Raw] = []
        self.actions: set[str] = set()
        first_at, note = self.first_at, self.actions.add
        for event in events:
            note(action := event["action"])
            if action in _OF_BLOCKS:
                first_at.setdefault(event["addr"], event)
            elif action[:8] == "segment_":
                self.of_segments.append(event)


class Replay:
    def __init__(self, final_segments: list[Raw], history: History, sizes: BlockSizes) -> None:
        self.blocks: list[Block] = []
        self.segments: list[Segment] = []  # but for expandable ones, which have no fixed extent
        self.allocated: list[int] = []  # by tick, as are the next two
        self.reserved: list[int] = []
        self.time_us: list[int] = []
        self.most_reserved = 0  # between ticks too
        self.failed_requests: list[int] = []
        self.surprises = 0  # where the history and the final state contradict each other
        self._sizes = sizes
        self._occupied: dict[int, Block] = {}
        self._open_segments: dict[int, Segment] = {}
        actions = history.actions
        # A history may leave out one kind of free.
        self._frees = next((free for free in _FREES if free in actions), "")
        self._releases = "free_completed" if "free_completed" in actions else self._frees
        final = {block.address: block for block in _final_blocks(final_segments)}
        self._rewind_segments(final_segments, history.of_segments)
        self._rewind_blocks(final, history.first_at)
        self._play(history.events)
        self.surprises += _differences(self._occupied, final)

    def _rewind_segments(self, final: list[Raw], events: list[Raw]) -> None:
        reserved = sum(segment["total_size"] for segment in final)
        sizes = {s["address"]: s["total_size"] for s in final if not s.get("is_expandable")}
        for event in reversed(events):
            action, size = event["action"], event["size"]
            reserved += size if action in ("segment_free", "segment_unmap") else -size
            if action == "segment_free":
                sizes[event["addr"]] = size
            elif action == "segment_alloc":
                sizes.pop(event["addr"], None)
        for address, size in sizes.items():
            self._add_segment(Segment(address, size))
        self.reserved.append(max(reserved, 0))

    def _rewind_blocks(self, final: dict[int, Block], first: dict[int, Raw]) -> None:
        """Add the blocks older than the history: those freed or left over without being made."""
        gone = [
            Block(address, event["size"], 0, (), freed=NEVER if action == self._frees else 0)
            for address, event in first.items()
            if (action := event["action"]) != "alloc"
        ]
        for block in [block for address, block in final.items() if address not in first] + gone:
            self._occupied[block.address] = block
            self._sizes.occupy(block.address, block.requested)
            self.blocks.append(block)
        for block in gone:
            block.size = self._sizes.size_for(block.address, block.requested)
        self.allocated.append(sum(block.size for block in self.blocks if block.freed))
        self.time_us.append(0)

    def _play(self, events: list[Raw]) -> None:
        sizes, occupied, frees, releases = self._sizes, self._occupied, self._frees, self._releases
        allocated, reserved, tick = self.allocated[0], self.reserved[0], 0
        for event in events:
            action = event["action"]
            if action == "alloc":
                address, requested = event["addr"], event["size"]
                size = sizes.size_for(address, requested)
                if (lost := occupied.get(address)) is not None:  # its free is not in the history
                    self.surprises += 1
                    allocated -= lost.size if lost.freed == NEVER else 0
                    lost.freed, lost.reusable = min(lost.freed, tick + 1), tick + 1
                occupied[address] = made = Block(
                    address, requested, size, event.get("frames", ()), tick + 1
                )
                sizes.occupy(address, requested)
                self.blocks.append(made)
                allocated += size
            elif action in (frees, releases):
                if (block := occupied.get(event["addr"])) is None:
                    self.surprises += 1
                    continue
                counted = block.freed == NEVER
                if action == releases:
                    block.reusable = tick + 1
                    del occupied[block.address]
                    sizes.vacate(block.address, block.requested)
                if not counted:
                    continue
                block.freed = tick + 1
                allocated -= block.size
            else:
                reserved += self._play_other(event, tick + 1)
                self.most_reserved = max(self.most_reserved, reserved)
                continue
            tick += 1
            self.allocated.append(allocated)
            self.reserved.append(reserved)
            self.time_us.append(event.get("time_us", 0))

    def _play_other(self, event: Raw, tick: int) -> int:
        """Replay an event that is no allocation or free. Return the change in reserved bytes."""
        action, size = event["action"], event.get("size", 0)
        if action == "oom":
            self.failed_requests.append(size)
        elif action == "segment_alloc":
            self._add_segment(Segment(event["addr"], size, tick))
        elif action == "segment_free" and (gone := self._open_segments.pop(event["addr"], None)):
            gone.freed = tick
            self._sizes.remove_segment(gone.address, gone.size)
        if action in ("segment_alloc", "segment_map"):
            return size
        return -size if action in ("segment_free", "segment_unmap") else 0

    def _add_segment(self, segment: Segment) -> None:
        self.segments.append(segment)
        self._open_segments[segment.address] = segment
        self._sizes.add_segment(segment.address, segment.size)


def _final_blocks(segments: list[Raw]) -> Iterator[Block]:
    for segment in segments:
        address = segment["address"]
        for block in segment["blocks"]:
            address = block.get("address", address)
            if block["state"] != "inactive":
                old = (block.get("history") or [{}])[0]  # where torch 2.0 kept these
                requested = block.get("requested_size") or old.get("real_size") or block["size"]
                frames = block.get("frames") or old.get("frames", ())
                freed = NEVER if block["state"] == "active_allocated" else 0
                yield Block(address, requested, block["size"], frames, freed=freed)
            address += block["size"]


def _differences(replayed: dict[int, Block], final: dict[int, Block]) -> int:
    ours, theirs = (
        {(block.address, block.size) for block in blocks.values() if block.freed == NEVER}
        for blocks in (replayed, final)
    )
    return len({address for address, _ in ours ^ theirs})
