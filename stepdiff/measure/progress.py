"""Progress, on the terminal itself: papermill hides what a cell prints."""

import io
import sys

from tqdm import tqdm

from stepdiff.records.secrets import redact

_FORMAT = "{desc} [{n}/{total}, about {remaining} left]"


def say(message: str) -> None:
    print(f"stepdiff: {redact(message)}", file=sys.__stderr__, flush=True)


def progress_bar(title: str, total: int) -> tqdm:
    """It draws nothing itself: a line for each step reads as well in a Slurm job's log."""
    return tqdm(desc=title, total=total, bar_format=_FORMAT, smoothing=0, file=io.StringIO())


def advance(progress: tqdm, what: str) -> None:
    progress.update()
    say(f"{progress} {what}")
