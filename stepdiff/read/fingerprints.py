"""Reads the fingerprints that the probe took."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct

from stepdiff.records.errors import InputError
from stepdiff.records.recordings.fingerprints import Call, Fingerprints, ModuleSource, Place, Role
from stepdiff.records.recordings.site import Site
from stepdiff.records.stored import FORMAT

MAX_BYTES = 256 * 2**20  # unpacked
_FORMAT = re.compile(rb'{\s*"format":\s*(\d{1,9})')
Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class _Place(Struct, array_like=True):
    """Older files have a time after these, which is not read."""

    step: Count
    microbatch: Count
    module: str
    number: Count
    role: Role
    slot: str
    row: Count


class _File(Struct):
    """What fingerprints.rankR.json.gz holds. JSON has its bytes in base64."""

    format: int
    places: list[_Place]  # each names the row of its tensor
    sources: dict[str, tuple[str, str, int]]  # each module's class, site and line
    left_out: list[str]  # this and `unread` say what was not recorded
    width: Annotated[int, Meta(ge=2, le=1024)]
    numbers: bytes  # `width` float32s a row, the norm first
    hashes: bytes  # four a row
    sizes: list[Count]
    last_bits: list[float]
    unread: list[str] = []
    final_step: Count = 0  # that of the last weights


def read_fingerprints(path: Path) -> Fingerprints:
    with unpacked(path) as text:
        return _record(msgspec.json.decode(text, type=_File))


@contextmanager
def unpacked(path: Path, content: str = "fingerprints") -> Iterator[bytes]:
    """Yield the file's text. An error in parsing it is reported with the file's name too."""
    try:
        with gzip.open(path) as packed:
            text = packed.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError(f"{path}: larger than {MAX_BYTES // 2**20} MiB when unpacked")
        if (found := _FORMAT.match(text)) and int(found[1]) > FORMAT:
            raise InputError(f"{path}: format {int(found[1])} needs a newer stepdiff")
        yield text
    except InputError:
        raise
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise InputError(f"{path}: not a whole file of {content} ({error})") from error


def _record(file: _File) -> Fingerprints:
    count = len(file.sizes)
    numbers = np.frombuffer(file.numbers, "<f4").reshape(count, file.width).astype(np.float64)
    rows = {
        Place(Call(at.step, at.microbatch, at.module, at.number), at.role, at.slot): at.row
        for at in file.places
    }
    if max(rows.values(), default=-1) >= count:
        raise ValueError("a place names a tensor that is not there")
    return Fingerprints(
        rows=rows,
        norms=numbers[:, 0],
        projections=numbers[:, 1:],
        hashes=np.frombuffer(file.hashes, "<u4").reshape(count),
        sizes=np.array(file.sizes, np.int64),
        last_bits=np.array(file.last_bits).reshape(count),
        sources={
            name: ModuleSource(kind, Site(site), line)
            for name, (kind, site, line) in file.sources.items()
        },
        left_out=file.left_out,
        unread=file.unread,
        final_step=file.final_step,
    )
