"""Passes a run's files through the gate for secrets: its records, its log and its recordings."""

import gzip
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from stepdiff.records.secrets import learn, masked, redact
from stepdiff.records.stored import as_stored, written_whole

_BLOCK_BYTES = 2**22
_LONGEST_SECRET = 2**14  # by this much the blocks of a recording overlap


def copy_without_secrets(source: Path, target: Path) -> None:
    if source.suffix == ".log":
        rewrite_log(source, target, redact)
        return
    if source.name.endswith(".log.gz"):  # of a run that was kept before
        with suppress(EOFError, zlib.error, gzip.BadGzipFile):
            text = gzip.decompress(source.read_bytes()).decode(errors="replace")
            target.write_bytes(gzip.compress(redact(text).encode(), mtime=0))
            return
    shutil.copyfile(source, target)
    if source.suffix == ".json":
        with suppress(msgspec.DecodeError):  # a run's script may have left any file
            content = msgspec.json.decode(source.read_bytes())
            if redact(content) != content:
                target.write_bytes(as_stored(content))
    mask_recording(target, is_packed=source.suffix == ".gz")


def rewrite_log(source: Path, target: Path, rewrite: Callable[[str], str]) -> None:
    """Copy a log through `rewrite`. It is read twice, as it may print a value before its name."""
    for text in _blocks_of_lines(source):
        learn(text)
    with target.open("w", encoding="utf-8", newline="") as clean:
        clean.writelines(map(rewrite, _blocks_of_lines(source)))


def mask_recording(file: Path, is_packed: bool) -> None:
    """Mask the secrets in a trace or snapshot, whose labels can be any text of the script's."""

    def opened(path: Path, mode: str) -> IO[bytes] | gzip.GzipFile:
        return gzip.GzipFile(path, mode, compresslevel=1) if is_packed else path.open(mode)

    def blocks() -> Iterator[tuple[bytes, bool]]:
        """Yield each block as it is to be stored, and whether it held a secret."""
        with opened(file, "rb") as stream, suppress(EOFError, zlib.error, gzip.BadGzipFile):
            held = b""
            while block := stream.read(_BLOCK_BYTES):
                clean = masked(raw := held + block)
                held = clean[-_LONGEST_SECRET:]
                yield clean[:-_LONGEST_SECRET], clean != raw
            yield held, False

    if any(held_one for _, held_one in blocks()):
        with written_whole(file) as unfinished, opened(unfinished, "wb") as target:
            target.writelines(block for block, _ in blocks())


def _blocks_of_lines(log: Path) -> Iterator[str]:
    with log.open("rb") as stream:
        while lines := stream.readlines(_BLOCK_BYTES):
            yield b"".join(lines).decode(errors="replace")
