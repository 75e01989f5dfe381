"""The files that a setting's script is made of, and a hash that changes with them."""

import functools
import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from stepdiff.case.model import CLAIMS_FILE, IN_MEGATRON, Case, Setting
from stepdiff.records.digest import digest

_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)
_VARIABLE = re.compile(rb"[\"']([A-Z][A-Z0-9_]+)[\"']|(?:environ\S{0,5}|getenv\()[\"'](\w+)")


class ScriptFile(NamedTuple):
    sha256: str
    changed_ns: int
    imports: frozenset[str]
    variables: frozenset[str]  # words that may name an environment variable


def script_files(case: Case, setting: Setting) -> dict[str, ScriptFile]:
    """The Python files beside the script, and in the folders there that they import, by name.

    A script in Megatron's repository has none: it is part of the arm's version.
    """
    if setting.script.startswith(IN_MEGATRON):
        return {}
    home = (case.folder / setting.script).resolve().parent
    files: dict[str, ScriptFile] = {}
    imported: set[str] = set()
    waiting = [file for file in home.glob("*.py") if file != case.folder / CLAIMS_FILE]
    while waiting:
        if found := read_script_file(path := waiting.pop()):
            files[path.relative_to(home).as_posix()] = found
            waiting += [f for name in found.imports - imported for f in (home / name).rglob("*.py")]
            imported |= found.imports
    return files


def script_digest(case: Case, setting: Setting) -> str:
    """The same on any machine, and in any copy of the project."""
    hashes = {name: file.sha256 for name, file in script_files(case, setting).items()}
    return digest(Path(setting.script).name, os.path.normpath(setting.workdir), hashes)


def read_script_file(path: Path) -> ScriptFile | None:
    try:
        status = path.stat()
        return _read_once(path, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    except OSError:  # an editor's lock file, or one that it is replacing just now
        return None


@functools.cache
def _read_once(path: Path, changed_ns: int, *_stamps: int) -> ScriptFile:
    text = path.read_bytes()
    return ScriptFile(
        hashlib.sha256(text).hexdigest(),
        changed_ns,
        frozenset(name.decode() for name in _IMPORT.findall(text)),
        frozenset((one or other).decode() for one, other in _VARIABLE.findall(text)),
    )
