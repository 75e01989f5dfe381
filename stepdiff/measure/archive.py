"""Packs runs into one file and unpacks them, to bring them back from another machine."""

import tarfile
import tempfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from stepdiff.records.errors import InputError
from stepdiff.records.run import StoredRun
from stepdiff.records.secrets.files import copy_without_secrets
from stepdiff.records.stored import written_whole

MAX_UNPACKED_BYTES = 64 * 2**30


def pack_runs(runs: Iterable[StoredRun], archive: Path) -> None:
    pack({stored.folder: f"{stored.run.case}/{stored.folder.name}" for stored in runs}, archive)


def pack(names: Mapping[Path, str], archive: Path) -> None:
    """Pack files and folders. `names` gives each one's path inside the archive."""
    try:
        with written_whole(archive) as unfinished, tarfile.open(unfinished, "w:gz") as tar:
            for path, name in names.items():
                for file in sorted([path, *path.rglob("*")]):
                    _add(tar, file, Path(name, file.relative_to(path)).as_posix())
    except OSError as error:
        raise InputError(f"{archive}: {error.strerror}") from error


def unpack_runs(archive: Path, folder: Path) -> None:
    try:
        with tarfile.open(archive) as tar:
            size = 0
            for member in tar:
                if (size := size + member.size) > MAX_UNPACKED_BYTES:
                    raise InputError(f"{archive}: unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
                tar.extract(member, folder, filter="data")
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{archive}: not a whole archive of runs ({cause})") from error


def _add(tar: tarfile.TarFile, path: Path, name: str) -> None:
    """Add one file, without any secret that an earlier stepdiff stored in a reused run."""
    with tempfile.TemporaryDirectory() as scratch:
        if path.is_file():
            copy_without_secrets(path, clean := Path(scratch, path.name))
            path = clean
        tar.add(path, name, recursive=False, filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)
