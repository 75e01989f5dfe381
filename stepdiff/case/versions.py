"""The ways to name a version: a release, a git ref, URL@ref, or a local checkout."""

import functools
import re
from pathlib import Path

from stepdiff.megatron_facts.layout import PACKAGE_FOLDERS
from stepdiff.records.digest import digest_files
from stepdiff.records.errors import InputError
from stepdiff.records.secrets import redact

_RELEASE = re.compile(r"\d+\.\d+(\.\d+)*((rc|a|b|\.post|\.dev)\d+)?")


def is_release(version: str) -> bool:
    return bool(_RELEASE.fullmatch(version))


def is_checkout(version: str) -> bool:
    """A path starts with /, . or ~, so that a branch is never mistaken for a folder."""
    if not version.startswith(("/", ".", "~")):
        return False
    return "@" not in version or Path(version).expanduser().is_dir()


def anchored(version: str, folder: Path) -> str:
    """`version`, with a relative path made absolute from `folder`."""
    if version.startswith((".", "~")):
        return str((folder / Path(version).expanduser()).resolve())
    return version


def split_url(version: str) -> tuple[str, str]:
    """The repository, or "" for upstream's, and the ref."""
    url, _, ref = version.rpartition("@")
    if re.fullmatch(r"[\w+]+://[^/]*", url):  # that @ ends the URL's credentials
        raise InputError(f"{version}: a URL needs @REF after it, such as @main")
    return url, ref


def checkout_files(checkout: Path) -> list[Path]:
    """The package and the entry scripts beside it, with any uncommitted edits."""
    packages = [checkout / name for name in PACKAGE_FOLDERS if (checkout / name).is_dir()]
    if not packages:
        raise InputError(f"{checkout}: not a Megatron checkout, as it has no megatron/ folder")
    files = [*packages[0].rglob("*"), *checkout.glob("*.py")]
    return sorted(file for file in files if file.is_file() and "__pycache__" not in file.parts)


def checkout_digest(checkout: Path) -> str:
    files = checkout_files(checkout)
    return _digest_once(checkout, tuple((file, file.stat().st_mtime_ns) for file in files))


@functools.cache
def _digest_once(checkout: Path, stamped: tuple[tuple[Path, int], ...]) -> str:
    return digest_files(checkout, [file for file, _ in stamped])


def public_name(version: str) -> str:
    """How a version is recorded and shown. A checkout's name changes with its contents."""
    if is_checkout(version):
        return f"local checkout {checkout_digest(Path(version))[:8]}"
    url, ref = split_url(version)
    if url.startswith(("/", "file:")):
        return f"{Path(url).name}@{ref}"
    return f"{redact(url)}@{ref}" if url else redact(version)
