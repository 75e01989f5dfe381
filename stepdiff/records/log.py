"""What a training log says, with values as printed."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]


class MemoryReading(Struct, frozen=True):
    rank: int | None
    iteration: int
    allocated_bytes: int
    max_allocated_bytes: int
    reserved_bytes: int | None = None
    max_reserved_bytes: int | None = None


class Log(Struct, kw_only=True, eq=False):
    """Iteration lines are columns, because a log can hold millions. A missing value is NaN."""

    iteration: Ints  # ascending, each once: after a restart the later reading wins
    step_ms: Floats
    lm_loss: Floats
    grad_norm: Floats
    starts: list[int] = []  # iterations that are known to be a process's first line
    stamps: dict[int, float] = {}  # the clock in seconds, for the first iterations printed
    skipped_steps: int = 0
    nan_steps: int = 0
    memory: list[MemoryReading] = []  # sorted by iteration, then rank
    oom: bool = False
    crashed: bool = False
    arguments: dict[str, str] = {}  # Megatron's own list, as in `num_layers`
    facts: dict[str, str] = {}  # from other lines: world_size, global_batch_size, gpu, parameters
    versions: dict[str, str] = {}
    notes: list[str] = []  # what the reader had to leave out

    @classmethod
    def empty(cls) -> "Log":
        none = np.empty(0)
        return cls(iteration=np.empty(0, np.int32), step_ms=none, lm_loss=none, grad_norm=none)

    @property
    def has_readings(self) -> bool:
        return bool(len(self.iteration) or self.memory or self.oom)
