"""Holds the fingerprints that one rank has taken, and writes them for read/fingerprints.py."""

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple
from weakref import ref

import torch

from stepdiff.probe.fingerprints.sketch import Sketches

DETAILED_STEPS = 4  # these are recorded module by module
# Both limits count tensors, and keep a file under 5 MB.
MOST_IN_A_STEP = 10_000
MOST_IN_OUTLINE = 10_000  # the model's inputs and outputs, outside the detailed microbatches


class Call(NamedTuple):
    step: int
    microbatch: int
    module: str
    number: int  # a module may be called more than once in a microbatch


class Recording:
    def __init__(self, steps: int) -> None:
        self.step, self.last_step = 1, steps
        self.final_step = 0  # the step after which the last weights and buffers were taken
        self.sketches = Sketches()
        self.places: dict[tuple[Call, str, str], int] = {}
        self.sources: dict[str, tuple[str, str, int]] = {}
        self.left_out: set[str] = set()
        self.unread: set[str] = set()  # buffers and outputs of the model that could not be read
        self.in_outline = 0
        self._at_step_start = 0
        self._known: dict[int, tuple[ref[torch.Tensor], int, int | None]] = {}

    @property
    def is_open(self) -> bool:
        return self.step <= self.last_step

    @property
    def is_detailed(self) -> bool:
        return self.is_open and self.step <= DETAILED_STEPS

    @property
    def takes_weights(self) -> bool:
        return self.is_detailed or self.step == self.last_step

    def begin_step(self, step: int) -> None:
        if step > self.step:
            self.step, self._at_step_start = step, len(self.sketches)

    def begin_microbatch(self) -> None:
        self._known.clear()  # a loader may refill a tensor without torch's knowing

    def has_room_for_details(self, microbatch: int) -> bool:
        """Return whether one more microbatch of this step can be recorded module by module."""
        if not self.is_detailed:
            return False
        taken = len(self.sketches) - self._at_step_start
        if microbatch and taken * (microbatch + 1) / microbatch > MOST_IN_A_STEP:
            self.left_out.add("the modules inside the model in later microbatches")
            return False
        return True

    def has_room_for_outline(self, microbatch: int) -> bool:
        """Return whether the model's input and output can be recorded in one more microbatch."""
        if not self.is_open:
            return False
        if self.in_outline < MOST_IN_OUTLINE or (self.step == self.last_step and not microbatch):
            return True
        self.left_out.add("some of the model's later outputs")
        return False

    def take(self, call: Call, role: str, slot: str, tensor: Any, once: bool = False) -> bool:
        """Record a tensor, and return whether it could be read.

        With `once`, a tensor that passes through several modules unchanged is read only once.
        """
        index = self.index_of(tensor) if once else self._read(tensor)
        if index is not None:
            self.places[call, role, slot] = index
        return index is not None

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
        record |= {"left_out": sorted(self.left_out), "unread": sorted(self.unread)}
        record |= {"final_step": self.final_step, **self.sketches.as_json()}
        path.write_bytes(gzip.compress(json.dumps(record, separators=(",", ":")).encode(), 6))
