"""Reduces a tensor to its norm and a few random projections, from which distances can be told.

All in float64: autocast and TF32 leave that alone, and it shows a change in one number's last bit,
so the projections' own hash says whether two tensors are identical.

Two sketches give the distance between their tensors to about a fifth, and a wrong factor exactly.
Taking one adds no collective, and does not move the script's random generators.
"""

import hashlib
from array import array
from base64 import b64encode
from functools import lru_cache
from typing import Any

import torch

# The numbers are laid out in rows. A projection gives each row and each column a random sign.
ROW_SIGNS, COLUMN_SIGNS, COLUMNS = 8, 2, 512
WIDTH = 1 + ROW_SIGNS * COLUMN_SIGNS
BLOCK_ROWS = 4096  # converted at a time, which takes 16 MiB


class Sketches:
    """Keeps sketches on their device until they are saved, so that taking one never waits."""

    def __init__(self) -> None:
        self.parts: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.sizes: list[int] = []
        self.last_bits: list[float] = []
        self._numbers, self._hashes = array("f"), bytearray()  # of those that were saved

    def __len__(self) -> int:
        return len(self.sizes)

    def add(self, tensor: torch.Tensor) -> int | None:
        """Sketch a tensor and return its index, or None if the tensor has no numbers to read."""
        values = local_values(tensor)
        if values is None:
            return None
        self.parts.append(_sketch(values.reshape(-1)))
        self.sizes.append(values.numel())
        self.last_bits.append(last_bit(values.dtype))
        return len(self) - 1

    def are_equal(self, one: int, other: int) -> bool:
        return torch.equal(self.parts[one][1], self.parts[other][1])

    def as_json(self) -> dict[str, Any]:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()  # some were taken on other streams
        numbers, hashes = self._numbers, self._hashes
        for norm, projections in self.parts[len(numbers) // WIDTH :]:
            exact = array("d", [norm.item(), *projections.view(-1).tolist()])
            numbers.extend(exact.tolist())
            hashes += hashlib.blake2b(exact[1:], digest_size=4).digest()
        return {
            "width": WIDTH,
            "numbers": b64encode(numbers).decode(),
            "hashes": b64encode(hashes).decode(),
            "sizes": self.sizes,
            "last_bits": self.last_bits,
        }


def last_bit(dtype: torch.dtype) -> float:
    """Return the most that rounding changes a number by, relative to it."""
    return torch.finfo(dtype).eps / 2 if dtype.is_floating_point else 0.0


def local_values(tensor: Any) -> torch.Tensor | None:
    """Return this rank's numbers, as a plain tensor outside autograd's graph."""
    tensor = getattr(tensor, "_local_tensor", tensor).detach()
    if hasattr(tensor, "_quantizer"):  # Transformer Engine's FP8 and FP4
        tensor = tensor.dequantize()
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if type(tensor) is not torch.Tensor or tensor.is_meta or tensor.is_nested:
        return None
    # Sharding and recomputation free a tensor's memory and leave its shape.
    return tensor if tensor.untyped_storage().nbytes() or not tensor.numel() else None


def _sketch(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    block = BLOCK_ROWS * COLUMNS
    if values.numel() <= block:
        return _of_block(values, 0)
    norms, projections = zip(*map(_of_block, values.split(block), range(2**31)), strict=False)
    return torch.stack(norms).norm(), torch.stack(projections).sum(0)


def _of_block(values: torch.Tensor, block: int) -> tuple[torch.Tensor, torch.Tensor]:
    size, device = values.numel(), values.device
    rows = -(-size // COLUMNS)
    if size % COLUMNS:
        wide = values.new_zeros(rows * COLUMNS, dtype=torch.float64)
        wide[:size] = values
    else:
        wide = values.to(torch.float64, copy=True)
    norm = torch.linalg.vector_norm(wide)  # NaN or infinite if any number is
    wide.nan_to_num_(0.0, 1.0, -1.0)  # so that two masks can still be compared
    by_column = _row_signs(block, rows, device) @ wide.view(rows, COLUMNS)
    return norm, torch.bmm(by_column.unsqueeze(1), _column_signs(device))


@lru_cache(maxsize=4096)
def _row_signs(block: int, rows: int, device: torch.device) -> torch.Tensor:
    return _signs(1 + block, (ROW_SIGNS, BLOCK_ROWS), device)[:, :rows]


@lru_cache
def _column_signs(device: torch.device) -> torch.Tensor:
    """Return the columns' signs, scaled so that the projections' norm estimates the tensor's."""
    return _signs(0, (ROW_SIGNS, COLUMNS, COLUMN_SIGNS), device) / (WIDTH - 1) ** 0.5


@lru_cache(maxsize=1024)
def _signs(seed: int, shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Return random signs whose sizes vary around 1, so that two last bits cannot cancel."""
    own = torch.Generator().manual_seed(seed)  # the script's generators must not move
    drawn = torch.rand(shape, generator=own, dtype=torch.float64, device="cpu") - 0.5
    return (drawn.sign() * (0.95 + drawn.abs() / 5)).to(device)
