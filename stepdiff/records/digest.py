"""Short content hashes, for cache keys and for telling runs apart."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import msgspec


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def digest_files(root: Path, files: Iterable[Path]) -> str:
    return digest(
        {
            file.relative_to(root).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
            for file in files
        }
    )
