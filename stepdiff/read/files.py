"""Opens a file whatever its compression, which is told from its content."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import zstandard

from stepdiff.records.errors import InputError, KindNotRead

MAX_BYTES = 4 * 2**30  # after decompression
MAX_LAYERS = 3  # an upload may compress a file that was compressed already
BUFFER_BYTES = 2**16
READ_AHEAD_BYTES = 2**18  # that a decompressor may have taken and not yet used
SAMPLE_BYTES = 32 * 2**20  # that show how far a file will unpack

_DAMAGE = (EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError, zipfile.BadZipFile)


class DamagedArchive(InputError):
    pass


@contextmanager
def open_binary(path: Path, limit: int = MAX_BYTES) -> Iterator[BinaryIO]:
    """Open the decompressed bytes. Reading raises InputError past `limit` or at damage."""
    with _unpacked(path, limit) as (stream, plain):

        def refuse_early() -> None:
            """Unpack a file that seems too large, which finds the limit far sooner than parsing."""
            if SAMPLE_BYTES * path.stat().st_size > limit * (plain.tell() - READ_AHEAD_BYTES):
                with _unpacked(path, limit) as (again, _):
                    while again.read(2**20):
                        pass

        if stream is plain:  # its size has been checked
            with _explained(path):
                yield plain
        else:
            yield io.BufferedReader(_Checked(stream, path, limit, refuse_early), BUFFER_BYTES)


@contextmanager
def _unpacked(path: Path, limit: int) -> Iterator[tuple[BinaryIO, BinaryIO]]:
    """Yield the innermost decompressed stream, and the file itself."""
    with ExitStack() as stack:
        with _explained(path):
            if path.is_dir():
                raise InputError(f"{path}: a folder, where a file is needed")
            if path.exists() and not path.is_file():
                raise InputError(f"{path}: a pipe or a device. Save its content to a file first.")
            stream = plain = stack.enter_context(path.open("rb"))
            for _ in range(MAX_LAYERS + 1):
                inner = _unwrap(stream, path)
                if inner is None:
                    break
                stream = stack.enter_context(io.BufferedReader(_Checked(inner, path, limit)))
                stack.callback(inner.close)
            else:
                raise InputError(f"{path}: compressed more than {MAX_LAYERS} times over")
            if stream is plain and path.stat().st_size > limit:
                raise _too_large(path, limit)
        yield stream, plain


def read_head(path: Path, size: int = BUFFER_BYTES) -> bytes:
    with open_binary(path) as stream:
        return stream.read(size)


def _unwrap(stream: io.BufferedReader, path: Path) -> Any:
    magic = stream.peek(6)[:6]
    if magic.startswith(b"\x1f\x8b"):
        return gzip.GzipFile(fileobj=stream)
    if magic.startswith(b"BZh") and magic[4:6] in (b"1A", b"\x17r"):
        return bz2.BZ2File(stream)
    if magic == b"\xfd7zXZ\x00":
        return lzma.LZMAFile(stream)
    if magic.startswith(b"\x28\xb5\x2f\xfd") or magic[1:4] == b"\x2a\x4d\x18":
        return _Zstd(stream)
    if magic.startswith(b"PK\x03\x04"):
        return _only_member(stream, path)
    return None


def _only_member(stream: io.BufferedReader, path: Path) -> Any:
    try:
        archive = zipfile.ZipFile(stream)
        names = [
            name
            for name in archive.namelist()
            if not name.endswith("/") and not name.startswith("__MACOSX/")
        ]
        if len(names) != 1:
            raise InputError(f"{path}: a zip archive of {len(names)} files. Unpack it first.")
        return archive.open(names[0])
    except (RuntimeError, ValueError) as error:  # encrypted, or an unusual method
        raise InputError(f"{path}: a zip archive that needs unpacking first ({error})") from error


class _Zstd:
    """Reads zstd, and raises at a cut-off file, which zstandard's own reader takes for whole."""

    def __init__(self, source: io.BufferedReader) -> None:
        self.source = source
        self.frame = zstandard.ZstdDecompressor().decompressobj()
        self.ready = io.BytesIO()
        self.unused = b""

    def read(self, size: int) -> bytes:
        while not (block := self.ready.read(size)):
            packed = self.unused or self.source.read(1024)  # which can unpack to 32 MiB
            if not packed:
                if not self.frame.eof:
                    raise EOFError("it ends within a frame")
                break
            if self.frame.eof:
                self.frame = zstandard.ZstdDecompressor().decompressobj()
            self.ready = io.BytesIO(self.frame.decompress(packed))
            self.unused = self.frame.unused_data
        return block

    def close(self) -> None:
        self.ready.close()


class _Checked(io.RawIOBase):
    def __init__(
        self, source: Any, path: Path, limit: int, after_sample: Callable[[], None] | None = None
    ) -> None:
        self.source, self.path, self.limit, self.after_sample = source, path, limit, after_sample
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _explained(self.path):
            block = self.source.read(min(len(buffer), 2**20))
        self.count += len(block)
        if self.count > self.limit:
            raise _too_large(self.path, self.limit)
        if self.after_sample and self.count - len(block) < SAMPLE_BYTES <= self.count:
            self.after_sample()
        buffer[: len(block)] = block
        return len(block)


def _too_large(path: Path, limit: int) -> InputError:
    return KindNotRead(f"{path}: larger than the limit of {limit / 2**20:,g} MiB, decompressed")


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{path}: {error.strerror}") from error
        raise DamagedArchive(
            f"{path}: the archive is cut off or corrupt ({error}). Copy it again."
        ) from error
