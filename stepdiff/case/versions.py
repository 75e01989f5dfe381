"""The ways to name a version: a release, a git ref, URL@ref, or a local checkout."""

import re
from pathlib import Path

from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.digest import digest, file_sha256
from stepdiff.records.errors import InputError
from stepdiff.records.secrets import redact
from stepdiff.records.tree import Tree

_RELEASE = re.compile(r"\d+\.\d+(\.\d+)*((rc|a|b|\.post|\.dev)\d+)?")


def is_release(version: str) -> bool:
    return bool(_RELEASE.fullmatch(version))


def is_checkout(version: str) -> bool:
    """Return whether the version is a path.

    Only one that starts with /, . or ~ counts, so that a branch is never mistaken for a folder.
    """
    if not version.startswith(("/", ".", "~")):
        return False
    return "@" not in version or Path(version).expanduser().is_dir()


def anchored(version: str, folder: Path) -> str:
    """Return the version, with a relative path made absolute from `folder`."""
    if version.startswith((".", "~")):
        return str((folder / Path(version).expanduser()).resolve())
    return version


def split_url(version: str) -> tuple[str, str]:
    """Split URL@ref. The URL is empty for a ref of the tree's own repository."""
    url, _, ref = version.rpartition("@")
    if re.fullmatch(r"[\w+]+://[^/]*", url):  # that @ ends the URL's credentials
        raise InputError(f"{version}: a URL needs @REF after it, such as @main")
    return url, ref


def checkout_files(tree: Tree, checkout: Path) -> list[Path]:
    """List the files of the tree's package and its entry scripts, whether committed or not."""
    if not (package := checkout / tree.package_in_repository).is_dir():
        raise InputError(
            f"{checkout}: not a {tree.name.title()} checkout, as it has no"
            f" {tree.package_in_repository}/ folder"
        )
    files = [*package.rglob("*"), *checkout.glob("*.py")]
    return sorted(file for file in files if file.is_file() and "__pycache__" not in file.parts)


def checkout_digest(tree: Tree, checkout: Path) -> str:
    files = checkout_files(tree, checkout)
    return digest({file.relative_to(checkout).as_posix(): file_sha256(file) for file in files})


def public_name(version: str, tree: Tree = MEGATRON) -> str:
    """Return the version as it is recorded and shown, with no local path and no credentials.

    A checkout's name changes with its contents.
    """
    if is_checkout(version):
        return f"local checkout {checkout_digest(tree, Path(version))[:8]}"
    url, ref = split_url(version)
    if url.startswith(("/", "file:")):
        return f"{Path(url).name}@{ref}"
    return f"{redact(url)}@{ref}" if url else redact(version)
