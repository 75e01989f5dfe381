"""Small stand-ins for the tensors of one rank's training."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from stepdiff.records.recordings.site import Site

DETAILED_STEPS = 4  # the probe records these module by module, and later ones in outline


class Role(StrEnum):
    """What a tensor is to its module."""

    BATCH = "batch"  # an input that the script itself passes
    INPUT = "input"
    WEIGHT = "weight"  # as the module sees it in forward, and so whole under any sharding
    SCORES = "scores"  # what a router chooses by
    CHOICE = "choice"
    PASSED = "argument"  # a child's input, as its parent's result; only the analysis has it
    OUTPUT = "output"
    LOSS_GRADIENT = "loss gradient"  # of an output that the script itself receives
    OUTPUT_GRADIENT = "output gradient"
    INPUT_GRADIENT = "input gradient"
    WEIGHT_GRADIENT = "weight gradient"  # of one call, before it is added up or reduced
    REDUCED = "reduced"  # this rank's shard of the gradient, before clipping
    HELD = "held"  # the optimizer's shard of the weight after the step; step 0 is before the first
    BUFFER = "buffer"  # after the step


OF_CHOICES = (Role.SCORES, Role.CHOICE)  # these explain a difference, and are none themselves


class Call(NamedTuple):
    step: int
    microbatch: int
    module: str
    number: int  # a module may be called more than once in a microbatch


class Place(NamedTuple):
    call: Call
    role: Role
    slot: str  # an argument's or parameter's name, or an output's position


class ModuleSource(NamedTuple):
    kind: str  # its class
    site: Site  # of its `forward`
    line: int


class Fingerprints(Struct, frozen=True, eq=False):
    """The arrays have a row for each tensor. One tensor may be in several places."""

    rows: dict[Place, int]  # in the order of execution
    norms: NDArray[np.float64]  # NaN or infinite if any of its numbers is
    projections: NDArray[np.float64]  # linear, and their norm estimates the tensor's
    hashes: NDArray[np.uint32]
    sizes: NDArray[np.int64]
    last_bits: NDArray[np.float64]  # of its dtype, relative; 0 for whole numbers
    sources: dict[str, ModuleSource]
    left_out: list[str]  # what the probe could not record
    unread: list[str] = []  # buffers and outputs of the model that the probe could not read
    final_step: int = 0  # after which the last weights and buffers were taken; 0 if they were not


Ranks = dict[int, Fingerprints]
