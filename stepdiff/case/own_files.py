"""Hashes the code and configuration near a script, under names that hold on any machine."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from stepdiff.case.model import CLAIMS_FILE, Case, Setting
from stepdiff.records.digest import digest, file_sha256
from stepdiff.records.run import Run
from stepdiff.records.secrets import is_secret_name
from stepdiff.records.upgrade import WHOLE_SCRIPT, whole_script_digest

MOST_FILES = 24  # they are named in each run.json, which is kept in git
_HASH_CHARS = 8
_SUFFIXES = (".py", ".yaml", ".yml", ".toml", ".json")


def own_files_among(contents: Mapping[str, str], case: Case, setting: Setting) -> dict[str, str]:
    """Pick from `contents` (hashes by path) the code and configuration nearest to the script."""
    home = f"{_home(case, setting)}/"
    own = {
        name: content[:_HASH_CHARS] if content.isalnum() else digest(content)[:_HASH_CHARS]
        for path, content in contents.items()
        if content and path.startswith(home) and path.endswith(_SUFFIXES)
        # Hidden folders, such as .venv, and installed packages differ from machine to machine.
        if not re.search(r"(^|/)(\.|(site|dist)-packages/)", name := path.removeprefix(home))
        and not is_secret_name(name)  # the hash of credentials.py would be hidden when stored
    }
    nearest = sorted(own, key=lambda name: (name.count("/"), not name.endswith(".py"), name))
    return {name: own[name] for name in nearest[:MOST_FILES]}


def ran_todays_files(run: Run, case: Case) -> bool:
    """Return whether the run lists the files that it used, and each is still the same."""
    setting = case.settings[run.setting]
    home = _home(case, setting)

    def hash_now(name: str) -> str:
        return _whole_script_digest(case, setting) if name == WHOLE_SCRIPT else _sha256(home / name)

    return bool(run.used and all(hash_now(n).startswith(h) for n, h in run.used.files.items()))


def script_digests(case: Case, setting: Setting) -> Iterator[str]:
    """Yield the digests by which a stored answer may know the script. New ones get the first."""
    content = "" if setting.script_tree else _sha256(case.folder / setting.script)
    yield digest(Path(setting.script).name, os.path.normpath(setting.workdir), content)
    yield _whole_script_digest(case, setting)


def _whole_script_digest(case: Case, setting: Setting) -> str:
    home = None if setting.script_tree else _home(case, setting)
    return whole_script_digest(setting.script, setting.workdir, home, case.folder / CLAIMS_FILE)


def _home(case: Case, setting: Setting) -> Path:
    if setting.script_tree:
        return case.folder.resolve()
    return (case.folder / setting.script).resolve().parent


def _sha256(path: Path) -> str:
    try:
        return file_sha256(path)
    except OSError:
        return ""
