"""What a training log says, with values as printed."""

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int32]

_NO_FLOATS = field(default_factory=lambda: np.empty(0))
_NO_INTS = field(default_factory=lambda: np.empty(0, np.int32))


class MemoryReading(Struct, frozen=True):
    rank: int | None
    iteration: int
    allocated_bytes: int
    max_allocated_bytes: int
    reserved_bytes: int | None = None
    max_reserved_bytes: int | None = None


class Log(Struct, kw_only=True, eq=False):
    """Iteration lines are columns, because a log can hold millions. A missing value is NaN."""

    iteration: Ints = _NO_INTS  # ascending, each once: after a restart the later reading wins
    step_ms: Floats = _NO_FLOATS
    lm_loss: Floats = _NO_FLOATS
    grad_norm: Floats = _NO_FLOATS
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

    @property
    def has_readings(self) -> bool:
        return bool(len(self.iteration) or self.memory or self.oom)

    @property
    def tells_of_a_run(self) -> bool:
        """A GPU's name alone does not: a launch script may have one too."""
        set_up = self.arguments or self.facts.keys() - {"gpu"}
        return self.has_readings or self.crashed or bool(set_up)
