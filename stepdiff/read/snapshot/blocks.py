"""The size of the block that PyTorch's caching allocator hands out for a request.

A history records requests, while max_memory_allocated() counts blocks. The rules are those of
round_size() and should_split() in c10/cuda/CUDACachingAllocator.cpp.
"""

from typing import Any

MIB = 2**20
SMALLEST_BLOCK = 512
LARGEST_SMALL_BLOCK = MIB  # also the most that a large block keeps instead of splitting it off


class BlockSizes:
    """Tracks where the large pool's blocks and segments lie, as a block's size depends on that."""

    def __init__(self, settings: dict[str, Any], unrounded: bool, expandable: bool) -> None:
        self.unrounded = unrounded  # CPU tensors
        self.always_splits = expandable
        limit = settings.get("max_split_size", -1)
        self.max_split_size = limit if limit > 0 else float("inf")
        divisions = settings.get("roundup_power2_divisions", {})  # by power of two below, in MiB
        self.divisions = {int(mib): count for mib, count in divisions.items() if count > 1}
        # By address // MIB: large blocks and segments are over a MiB long, so no two share a key.
        self._block_starts: dict[int, int] = {}
        self._segment_ends: dict[int, int] = {}
        self._segment_sizes: dict[int, int] = {}

    def add_segment(self, address: int, size: int) -> None:
        self._segment_ends[(address + size) // MIB] = address + size
        self._segment_sizes[address] = size

    def remove_segment(self, address: int, size: int) -> None:
        self._segment_ends.pop((address + size) // MIB, None)
        self._segment_sizes.pop(address, None)

    def occupy(self, address: int, requested: int) -> None:
        if requested > LARGEST_SMALL_BLOCK:
            self._block_starts[address // MIB] = address

    def vacate(self, address: int, requested: int) -> None:
        if requested > LARGEST_SMALL_BLOCK:
            self._block_starts.pop(address // MIB, None)

    def size_for(self, address: int, requested: int) -> int:
        if self.unrounded:
            return requested
        unit = self._unit(requested) if self.divisions else SMALLEST_BLOCK
        size = -(-requested // unit) * unit
        if size <= LARGEST_SMALL_BLOCK or self.always_splits:
            return size
        if size >= self.max_split_size and address in self._segment_sizes:
            return self._segment_sizes[address]
        end = address + size
        nearest = too_far = end + LARGEST_SMALL_BLOCK + 1
        for key in (end // MIB, end // MIB + 1):
            for limit in (self._block_starts.get(key, -1), self._segment_ends.get(key, -1)):
                if end <= limit < nearest:
                    nearest = limit
        return size if nearest == too_far else nearest - address

    def _unit(self, requested: int) -> int:
        power = 1 << max(requested.bit_length() - 1, 0)
        divisions = self.divisions.get(min(max(power // MIB, 1), 32768), 0)
        if divisions and requested > SMALLEST_BLOCK * divisions:
            return power >> (divisions.bit_length() - 1)
        return SMALLEST_BLOCK
