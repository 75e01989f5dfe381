"""Finds the files of one side, and which of its logs come from one launch."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from stepdiff.read.files import read_head
from stepdiff.records.errors import InputError
from stepdiff.records.log import Log
from stepdiff.records.run import RUN_FILE, Run, load_run

MAX_FILES = 20_000

_NEVER_DATA = {".py", ".pyc", ".ipynb", ".html", ".patch", ".diff"}  # they may quote a log
_ENDINGS = re.compile(r"(\.(log|txt|out|err|stdout|stderr|gz|bz2|xz|zst|zip))+$")
_RANK = re.compile(r"(?i)(?<![a-z])(rank|proc)[-_.=]?\d+|(?<=attempt_\d/)\d+")
_NODE = re.compile(r"(?i)[-_.]?(?<![a-z])(node|worker|host|gpu|task)[-_.=]?\d+|std(out|err)$")


def files_in(folder: Path) -> list[Path]:
    """In natural order. Names that begin with a dot are unfinished runs, or not the user's."""
    files = list(islice(_walk(folder), MAX_FILES + 1))
    if len(files) > MAX_FILES:
        raise InputError(f"{folder}: more than {MAX_FILES:,} files. Give a folder of runs.")
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(12), str(path)))


def _walk(folder: Path) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        real = Path(parent).resolve()
        folders[:] = [] if real in seen else sorted(name for name in folders if name[0] != ".")
        for name in [] if real in seen else names:
            path = Path(parent, name)
            if name[0] != "." and path.suffix not in _NEVER_DATA and path.is_file():
                yield path
        seen.add(real)


def run_in(folder: Path) -> Run | None:
    """The folder's run.json, unless it has none or that is another tool's file."""
    if not (folder / RUN_FILE).is_file():
        return None
    try:
        keys = msgspec.json.decode(read_head(folder / RUN_FILE), type=dict[str, msgspec.Raw])
        if not {"arm", "purpose"} & keys.keys():
            return None
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass  # load_run says what is wrong with it
    return load_run(folder).run


def group_launches(logs: dict[Path, Log]) -> list[list[Path]]:
    """Only a launch's last rank prints iteration lines, so two logs that have them are two runs,
    unless their names differ by a rank or they say the same. The other logs join the nearest run.
    """
    groups: list[list[Path]] = []
    for path in (path for path, log in logs.items() if len(log.iteration)):
        mates = (group for group in groups if _same_launch(group[0], path, logs))
        if group := next(mates, None):
            group.append(path)
        else:
            groups.append([path])
    leaders = {group[0]: group for group in groups}
    alone: dict[str, list[Path]] = defaultdict(list)
    for path in (path for path, log in logs.items() if not len(log.iteration)):
        leader = _nearest(path, list(leaders))
        (leaders[leader] if leader else alone[_launch_name(path)]).append(path)
    return groups + list(alone.values())


def _same_launch(a: Path, b: Path, logs: dict[Path, Log]) -> bool:
    x, y = logs[a], logs[b]
    if len(x.iteration) == len(y.iteration) and np.array_equal(x.step_ms, y.step_ms):
        has_jitter = len(set(x.step_ms[:100].tolist())) > 3  # which no second run would repeat
        if has_jitter or _launch_name(a) == _launch_name(b):
            return True
    return _any_rank(a) == _any_rank(b)


@lru_cache(MAX_FILES)
def _any_rank(path: Path) -> str:
    return _RANK.sub("#", path.as_posix())


@lru_cache(MAX_FILES)
def _launch_name(path: Path) -> str:
    return _NODE.sub("", _RANK.sub("", _ENDINGS.sub("", path.as_posix())))


def _nearest(path: Path, leaders: list[Path]) -> Path | None:
    name = _launch_name(path)
    shared = {x: len(os.path.commonprefix([name + "/", _launch_name(x) + "/"])) for x in leaders}  # noqa: RUF071
    most = max(shared.values(), default=0)
    best = [leader for leader in leaders if shared[leader] == most]
    return best[0] if len(best) == 1 else None
