"""Prints progress on the terminal itself, because papermill hides what a cell prints."""

import io
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from tqdm import tqdm

from stepdiff.records.secrets import redact

_FORMAT = "{desc} [{n}/{total}, about {remaining} left]"
_ONE_FORMAT = "stepdiff: |{bar:16}| {n}/{total} runs, {elapsed}, {desc}"
_SECONDS_BETWEEN_LINES = 60
_NEWS = ("warning", "not run")  # a message that begins so is more than progress


class _OneBar:
    """A command's only bar. Its total grows as a search asks for further runs."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_drawn, self._last_line = stream, stream.isatty(), time.monotonic()
        self._said: set[str] = set()
        file = stream if self._is_drawn else io.StringIO()
        self.bar = tqdm(
            total=0, bar_format=_ONE_FORMAT, file=file, leave=False, dynamic_ncols=self._is_drawn
        )

    def is_new(self, message: str) -> bool:
        """Return False for what was said before, be it of another arm."""
        gist = re.sub(r"^warning: \S+: ", "", message)
        is_new = gist not in self._said
        self._said.add(gist)
        return is_new

    def show(self, message: str) -> None:
        self.bar.set_description_str(" ".join(redact(message).split()))
        if not self._is_drawn and time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            print(self.bar, file=self._stream, flush=True)


_bars: list[_OneBar] = []


@contextmanager
def one_bar(also_in_a_log: bool) -> Iterator[None]:
    """Show all progress in one bar. Where stderr is no terminal, that is a line a minute."""
    if sys.__stderr__ and (also_in_a_log or sys.__stderr__.isatty()):
        _bars.append(_OneBar(sys.__stderr__))
    try:
        yield
    finally:
        end_bar()


def end_bar() -> None:
    """Take the bar off the screen, before anything else is printed."""
    while _bars:
        with suppress(OSError):
            _bars.pop().bar.close()


def say(message: str, stays: bool = False) -> None:
    """Print a line. While there is one bar it shows the message instead, unless that `stays`."""
    if _bars and not (stays or message.startswith(_NEWS)):
        return _bars[0].show(message)
    if _bars and not _bars[0].is_new(message):
        return None
    # JupyterLab shows stderr as an error. Only a Jupyter server names its kernels' sessions.
    in_jupyter = "JPY_SESSION_NAME" in os.environ and "ipykernel" in sys.modules
    stream = sys.stdout if in_jupyter else sys.__stderr__
    with tqdm.external_write_mode(file=stream, nolock=True):
        print(f"stepdiff: {redact(message)}", file=stream, flush=True)


@contextmanager
def progress_bar(title: str, total: int) -> Iterator[tqdm]:
    """Yield the one bar, or else a bar that draws nothing, whose steps `advance` prints."""
    if _bars:
        _bars[0].bar.total += total
        yield _bars[0].bar
        return
    with tqdm(desc=title, total=total, bar_format=_FORMAT, smoothing=0, file=io.StringIO()) as bar:
        yield bar


def advance(progress: tqdm, what: str) -> None:
    progress.update()
    say(what if _bars else f"{progress} {what}")
