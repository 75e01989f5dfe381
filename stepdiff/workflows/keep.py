"""Adds runs, and what bisect and explain found, to the recorded ones, made small for git."""

import gzip
import shutil
import tempfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.analyze.accuracy.kept import KeptNumbers, save_kept
from stepdiff.analyze.accuracy.runs import worth_keeping
from stepdiff.measure.archive import unpack_runs
from stepdiff.read.snapshot import reduce_snapshot
from stepdiff.read.trace import reduce_trace
from stepdiff.records.answer import (
    BISECT_FOLDER,
    EXPLAIN_FOLDER,
    answer_files,
    load_answer,
    patch_beside,
    save_answer,
)
from stepdiff.records.errors import InputError
from stepdiff.records.run import RUN_FILE, Run, StoredRun, load_runs, save_run
from stepdiff.records.secrets.files import copy_without_secrets
from stepdiff.records.stored import written_whole


class Kept(Struct, frozen=True):
    added: list[Path]
    skipped: list[str]  # CASE/RUN, of those whose ranks were to have a GPU each and shared one


def keep_runs(source: Path, data: Path) -> Kept:
    """From a folder such as data/local, or from an archive."""
    if source.is_file():
        with tempfile.TemporaryDirectory() as scratch:
            unpack_runs(source, Path(scratch))
            return _keep_folder(Path(scratch), data, source)
    return _keep_folder(source, data, source)


def _keep_folder(folder: Path, data: Path, shown_as: Path) -> Kept:
    cases = sorted(folder.glob("[!.]*/"))
    runs = [stored for case in cases for stored in load_runs(case)]
    kinds = (BISECT_FOLDER, EXPLAIN_FOLDER)
    files = (path for case in cases for kind in kinds for path in answer_files(case, kind))
    answers = {path: load_answer(path) for path in files}
    for path, answer in answers.items():
        of_searches = load_runs(path.parents[1] / BISECT_FOLDER)
        runs += [stored for stored in of_searches if stored.folder.name in answer.runs]
    if not runs:
        raise InputError(f"{shown_as}: holds no CASE/RUN/{RUN_FILE}, and no finished bisection")
    unfit = {stored.folder for stored in runs if stored.run.lacked_devices}
    fit = [stored for stored in runs if stored.folder not in unfit]
    targets = {data / stored.folder.relative_to(folder): stored.folder for stored in fit}
    added = [target for target in targets if not target.exists()]
    repeats = _repeating_their_configuration(fit)
    numbers = worth_keeping(fit) if added else {}
    try:
        for target in added:
            with written_whole(target) as unfinished:
                copy_reduced(targets[target], unfinished, numbers.get(targets[target]))
                if run := repeats.get(targets[target]):
                    save_run(replace(run, built={}), unfinished)
        for path, answer in answers.items():
            if {run.name for run in unfit}.isdisjoint(Path(name).name for name in answer.runs):
                patch = patch_beside(path).read_bytes() if answer.diff else b""
                save_answer(answer, data / path.relative_to(folder), patch)
    except OSError as error:
        raise InputError(f"{error.filename or data}: {error.strerror}") from error
    return Kept(added, sorted(run.relative_to(folder).as_posix() for run in unfit))


def _repeating_their_configuration(runs: list[StoredRun]) -> dict[Path, Run]:
    """It is most of a run.json, and the same in every round."""
    first: dict[tuple[Path, str, bool], StoredRun] = {}
    repeats = {}
    for stored in (stored for stored in runs if stored.run.built):
        run = stored.run
        earlier = first.setdefault((stored.folder.parent, run.reuse_key, run.ok), stored)
        if earlier is not stored and earlier.run.built == run.built:
            repeats[stored.folder] = run
    return repeats


def copy_reduced(source: Path, target: Path, numbers: KeptNumbers | None = None) -> None:
    target.mkdir()
    if numbers is not None:
        save_kept(numbers, target)
    with tempfile.TemporaryDirectory() as scratch:
        for file in source.iterdir():
            only_guides_a_search = file.name.startswith("lines.")
            is_replaced = file.name.startswith("fingerprints.") and numbers is not None
            if file.is_file() and not (only_guides_a_search or is_replaced):
                # An earlier stepdiff may have stored a secret.
                copy_without_secrets(file, clean := Path(scratch, file.name))
                try:
                    _reduce(clean, target)
                except InputError as error:  # the user knows only the original
                    raise InputError(str(error).replace(scratch, str(source))) from error
                clean.unlink()


def _reduce(file: Path, target: Path) -> None:
    compressed = target / f"{file.name.removesuffix('.gz')}.gz"
    if file.name.startswith("trace."):
        reduce_trace(file, compressed)
    elif file.name.startswith("snapshot."):
        reduce_snapshot(file, compressed)
    elif file.suffix == ".log":
        compressed.write_bytes(gzip.compress(file.read_bytes(), mtime=0))
    else:
        shutil.copyfile(file, target / file.name)
