"""Prints progress on the terminal itself, because papermill hides what a cell prints."""

import io
import os
import sys

from tqdm import tqdm

from stepdiff.records.secrets import redact

_FORMAT = "{desc} [{n}/{total}, about {remaining} left]"


def say(message: str) -> None:
    # JupyterLab shows stderr as an error. Only a Jupyter server names its kernels' sessions.
    in_jupyter = "JPY_SESSION_NAME" in os.environ and "ipykernel" in sys.modules
    stream = sys.stdout if in_jupyter else sys.__stderr__
    print(f"stepdiff: {redact(message)}", file=stream, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def progress_bar(title: str, total: int) -> tqdm:
    """Return a bar that draws nothing. `advance` prints a line a step, which suits a log too."""
    return tqdm(desc=title, total=total, bar_format=_FORMAT, smoothing=0, file=io.StringIO())


def advance(progress: tqdm, what: str) -> None:
    progress.update()
    say(f"{progress} {what}")
