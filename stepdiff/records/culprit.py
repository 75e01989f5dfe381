"""What `stepdiff explain` found. Of upstream's code it holds only the patch that undoes it."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from stepdiff.records.bisection import Measure, Version
from stepdiff.records.run import Hardware, Run
from stepdiff.records.secrets import holds_secret
from stepdiff.records.stored import FORMAT, load_record, save_record, written_whole
from stepdiff.records.world import World

FOLDER = "explain"  # inside a case's data: NAME.json and NAME.patch. Its runs lie with bisect's.
WITHHELD = "The patch that undoes it holds a secret, so it is neither shown nor kept."


class Changed(Struct, frozen=True):
    """A setting on both sides; None where it is not given."""

    kind: Literal["argument", "variable", "pin", "version"]
    name: str
    a: str | None
    b: str | None


class Proof(Struct, frozen=True, kw_only=True):
    """Fresh runs of one side, with the culprit moved over to the other."""

    outcome: Literal["shown", "not shown", "fails"]
    share: float | None = None  # of the gap; None for status and accuracy
    change: float | None = None  # against the side that it was made from
    interval: tuple[float, float] | None = None  # 95%, of a change in time
    rounds: int = 0
    along_with: list[str] = []  # the sites and settings of the edits that it needed there


class Culprit(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    case: str
    on: Measure
    worse: bool | None
    verdict: str  # on the two sides
    commit: Version | None = None
    sites: list[str] = []
    settings: list[Changed] = []
    causes: int = 0  # that were found one after the other
    diff: str = ""  # as text; the patch beside the record has the exact bytes
    undone: Proof | None = None
    added: Proof | None = None
    confirmed: bool = False
    notes: list[str] = []
    differences: int = 0  # edits and settings, between the sides
    reached: int = 0  # those of them that ran
    suspects: int = 0  # that were left when the search stopped short
    trials: int = 0  # of the search, without the sides' own runs and the proofs
    runs: list[str] = []  # those of the sides and the proofs, from the bisections' folder
    recipe: str  # of the two sides, to tell whether they are still the case's
    sources: list[str] = []  # that their versions stood for: see `sources_of`
    setting: str
    world: World
    hardware: Hardware
    date: str

    @property
    def names_something(self) -> bool:
        return bool(self.sites or self.settings or self.commit)


def sources_of(runs: Iterable[Run]) -> list[str]:
    """Their Megatrons' commits, with the hash of a checkout's files. A release is what it is."""
    return sorted({run.megatron.commit + run.megatron.edits for run in runs} - {""})


def culprit_files(case_data: Path) -> list[Path]:
    return sorted((case_data / FOLDER).glob("[!.]*.json"))


def load_culprit(path: Path) -> Culprit:
    """An earlier stepdiff may have stored a patch that holds a secret."""
    culprit = load_record(path, Culprit, "answer", "Delete it, and run `stepdiff explain` again.")
    patch = patch_beside(path)
    if culprit.diff and patch.is_file() and holds_secret(patch.read_text("utf-8", "replace")):
        return without_patch(culprit)
    return culprit


def without_patch(culprit: Culprit) -> Culprit:
    return replace(culprit, diff="", notes=[*culprit.notes, WITHHELD])


def patch_beside(record: Path) -> Path:
    return record.with_suffix(".patch")


def save_culprit(culprit: Culprit, path: Path, patch: bytes) -> None:
    """The patch is stored only if the record shows it."""
    if culprit.diff:
        with written_whole(patch_beside(path)) as unfinished:
            unfinished.write_bytes(patch)
    else:
        patch_beside(path).unlink(missing_ok=True)
    save_record(culprit, path)


def save_private_patch(patch: bytes, cache: Path, name: str) -> Path:
    """For this user alone, in a folder that git ignores and that nothing keeps or packs."""
    folder = cache / f"private-{os.getuid()}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    with written_whole(file := folder / f"{name}.patch") as unfinished:
        unfinished.touch(mode=0o600)
        unfinished.write_bytes(patch)
    return file
