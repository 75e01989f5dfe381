"""The format of the JSON records in data/, and the one way in which they are opened."""

from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from stepdiff.records.errors import InputError

FORMAT = 1
MAX_RECORD_BYTES = 16 * 2**20


class _Versioned(Protocol):
    @property
    def format(self) -> int: ...


Record = TypeVar("Record", bound=_Versioned)


def load_record(path: Path, kind: type[Record], name: str, remedy: str) -> Record:
    try:
        if path.stat().st_size > MAX_RECORD_BYTES:
            raise InputError(f"{path}: larger than {MAX_RECORD_BYTES // 2**20} MiB")
        record = msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=kind)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"{path}: not a whole {name} ({error}). {remedy}") from error
    if record.format > FORMAT:
        raise InputError(f"{path}: format {record.format} needs a newer stepdiff")
    return record
