"""The fingerprints that one rank has taken, each with its place. records/fingerprints.py reads."""

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple
from weakref import ref

import torch

from stepdiff.probe.fingerprints.sketch import Sketches

STEPS = 4
MOST_IN_A_STEP = 10_000  # no further microbatch is begun, so that a file stays under 5 MB


class Call(NamedTuple):
    step: int
    microbatch: int
    module: str
    number: int  # a module may be called more than once in a microbatch


class Notes:
    def __init__(self, steps: int) -> None:
        self.step, self.last_step = 1, min(steps, STEPS)
        self.sketches = Sketches()
        self.places: dict[tuple[Call, str, str], int] = {}
        self.sources: dict[str, tuple[str, str, int]] = {}
        self.left_out: set[str] = set()
        self._at_step_start = 0
        self._known: dict[int, tuple[ref[torch.Tensor], int, int | None]] = {}

    @property
    def is_open(self) -> bool:
        return self.step <= self.last_step

    def begin_step(self, step: int) -> None:
        if step > self.step:
            self.step, self._at_step_start = step, len(self.sketches)

    def has_room(self, microbatch: int) -> bool:
        """For one more like those before it."""
        self._known.clear()  # a loader may refill a tensor without torch's knowing
        taken = len(self.sketches) - self._at_step_start
        if microbatch and taken * (microbatch + 1) / microbatch > MOST_IN_A_STEP:
            self.left_out.add("later microbatches")
            return False
        return self.is_open

    def take(self, call: Call, role: str, slot: str, tensor: Any, once: bool = False) -> None:
        """With `once`, a tensor that passes through several modules unchanged is read once."""
        index = self.index_of(tensor) if once else self._read(tensor)
        if index is not None:
            self.places[call, role, slot] = index

    def index_of(self, tensor: Any) -> int | None:
        if issubclass(type(tensor), torch.nn.Parameter) or tensor.is_inference():
            return self._read(tensor)
        known = self._known.get(id(tensor))
        if not (known and known[1] == tensor._version and known[0]() is tensor):
            known = self._known[id(tensor)] = ref(tensor), tensor._version, self._read(tensor)
        return known[2]

    def _read(self, tensor: Any) -> int | None:
        try:
            index = self.sketches.add(tensor)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError):  # a subclass that allows only its own operators
            index = None
        if index is None:
            self.left_out.add(f"tensors that could not be read ({type(tensor).__name__})")
        return index

    def save(self, path: Path) -> None:
        places = [(*call, role, slot, row) for (call, role, slot), row in self.places.items()]
        record = {"format": 1, "places": places, "sources": self.sources}
        record |= {"left_out": sorted(self.left_out), **self.sketches.as_json()}
        path.write_bytes(gzip.compress(json.dumps(record, separators=(",", ":")).encode(), 6))
