"""Manages the folder that takes a run's outputs, and tells the runner what went there."""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

SCRATCH = "scratch"  # in the run's folder, and shared by its ranks
SCRATCH_IN = "STEPDIFF_SCRATCH_IN"  # tells the other nodes the folder of node 0
STOPPED = "stopped before the script could"
_REDIRECTED, _SWITCHED_OFF, _REFUSED = ".redirected", ".switched-off", ".refused"
_SENTENCES = {
    _REDIRECTED: "These outputs went to the run's scratch folder, which is not kept: {}.",
    _SWITCHED_OFF: "These were switched off, to spare the real training: {}.",
}


class Scratch:
    """Notes go to files at once, since the process that makes one may be a fork, or be killed."""

    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder.absolute() / SCRATCH
        self._rank_pid = os.getpid()
        self._noted: set[tuple[str, str]] = set()

    def place_for(self, output: str) -> str:
        """Return the path that takes `output` in place of the user's."""
        self.note_redirected(output)
        return str(self.folder / output)

    def holds(self, path: str | os.PathLike[str]) -> bool:
        return Path(path).absolute().is_relative_to(self.folder)

    def note_redirected(self, output: str) -> None:
        self._note(_REDIRECTED, output)

    def note_switched_off(self, what: str) -> None:
        self._note(_SWITCHED_OFF, what)

    def refuse(self, action: str, path: str) -> NoReturn:
        """End this rank on the spot, as the script could catch an exception and try again."""
        reason = f"{STOPPED} {action} {path}; give it a new output folder"
        self._note(_REFUSED, reason)
        print(f"stepdiff: {reason}", file=sys.stderr, flush=True)
        if os.getpid() != self._rank_pid:  # a fork that saves in the background
            os.kill(self._rank_pid, signal.SIGKILL)
        os._exit(1)

    def _note(self, kind: str, text: str) -> None:
        if (kind, text) not in self._noted:
            self._noted.add((kind, text))
            self.folder.mkdir(exist_ok=True)
            # A file for each rank, because appends from several nodes can be lost on NFS.
            notes = self.folder / f"{kind}.{os.environ.get('RANK', 0)}"
            with notes.open("a", encoding="utf-8", errors="replace") as file:
                print(text, file=file)


class Spared(NamedTuple):
    warnings: list[str]
    refusal: str  # why the run was stopped, if it was


def read_notes(run_folder: Path) -> Spared:
    folder = run_folder / SCRATCH

    def notes(kind: str) -> list[str]:
        texts = (file.read_text("utf-8", "replace") for file in folder.glob(f"{kind}.*"))
        return sorted({line for text in texts for line in text.splitlines()})

    warnings = [
        sentence.format(", ".join(found))
        for kind, sentence in _SENTENCES.items()
        if (found := notes(kind))
    ]
    return Spared(warnings, refusal=next(iter(notes(_REFUSED)), ""))


def delete_scratch(run_folder: Path) -> None:
    shutil.rmtree(run_folder / SCRATCH, ignore_errors=True)
