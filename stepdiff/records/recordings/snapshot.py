"""What an allocator snapshot says about one device: who held memory, and when."""

from typing import Annotated

from msgspec import Meta, Struct

from stepdiff.records.recordings.site import Frame

AUTOGRAD = "(autograd engine, in the backward pass)"
BEFORE_HISTORY = "(allocated before the history starts)"
NO_STACK = "(no stack recorded)"
ROUNDING = "(rounding)"
UNREACHED = "(no path: in flight, held by C++, or awaiting collection)"


class Holding(Struct, frozen=True):
    """The live blocks that one call path asked for."""

    stack: tuple[Frame, ...]  # outermost first: the program's frames, then the last one in torch
    requested_bytes: int
    blocks: int
    label: str = ""  # stands for the stack where there is none

    @property
    def charged(self) -> Frame | None:
        """The frame that the memory is charged to: the program's innermost, or else torch's."""
        frames = [frame for frame in self.stack if frame.origin == "program"] or self.stack
        return frames[-1] if frames else None


class Moment(Struct, frozen=True):
    """All that is allocated at one instant."""

    holdings: tuple[Holding, ...]
    rounding_bytes: int  # what the allocator's blocks take beyond the requests

    @property
    def allocated_bytes(self) -> int:
        return sum(holding.requested_bytes for holding in self.holdings) + self.rounding_bytes


class Held(Struct, frozen=True, array_like=True):
    """What one path keeps alive, of the blocks that one site asked for."""

    path: str  # as `decoder.layers.*.mlp.cache`
    owner: str  # the class, function or file that is last on the path; may be empty
    site: str
    bytes: int


class Holders(Struct, frozen=True):
    """What kept the memory alive in the last step. Only the probe records this."""

    at_peak: tuple[Held, ...]  # at the step's fullest moment that was seen
    growth: tuple[Held, ...]  # from the end of the step before to the end of this one


class UnusedReserve(Struct, frozen=True):
    """Memory that is reserved but not allocated."""

    cached_bytes: int  # in wholly free segments, which empty_cache() would give back
    fragment_bytes: int  # free, but in a segment that is partly in use
    awaiting_free_bytes: int  # freed, but still in use by another stream


class MemoryPoint(Struct, frozen=True, array_like=True):
    position: float  # 0 to 1, by allocations and frees: recording distorts the clock
    allocated_bytes: int
    reserved_bytes: int


class Timeline(Struct, frozen=True):
    """Memory over one step, thinned so that its highs and lows survive."""

    step: int | None  # from 1, which includes start-up; None for a whole history without steps
    points: Annotated[tuple[MemoryPoint, ...], Meta(min_length=1)]

    @property
    def peak(self) -> MemoryPoint:
        return max(reversed(self.points), key=lambda point: point.allocated_bytes)


class Snapshot(Struct, frozen=True):
    device: int
    events: int  # allocations and frees in the history
    steps: int  # that end within the history; 0 if it does not show them
    at_peak: Moment  # the last instant at which the most was allocated
    between_steps: Moment  # after the last optimizer step, or else when the snapshot was taken
    spare_at_peak: UnusedReserve
    peak_reserved_bytes: int
    peak_step: Timeline
    warnings: tuple[str, ...] = ()
    holders: Holders | None = None
    after_steps_bytes: tuple[int, ...] = ()  # allocated at the end of each step
    functions: tuple[Frame, ...] = ()  # those that allocate near the peak; empty if not known

    @property
    def peak_allocated_bytes(self) -> int:
        return self.at_peak.allocated_bytes

    @property
    def between_steps_bytes(self) -> int:
        return self.between_steps.allocated_bytes
