"""Content hashes, for cache keys and for telling runs apart."""

import functools
import hashlib
from pathlib import Path

import msgspec


def digest(*parts: object) -> str:
    """Return a short hash of any values that JSON can hold."""
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()[:16]


def file_sha256(path: Path) -> str:
    """Return the hash of a file, which is read again only after it has changed."""
    status = path.stat()
    return _sha256(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.cache
def _sha256(path: Path, *_stamps: int) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
