"""Progress, on the terminal itself: papermill hides what a cell prints."""

import sys
import time


def say(message: str) -> None:
    print(f"stepdiff: {message}", file=sys.__stderr__, flush=True)


class Progress:
    def __init__(self, title: str, total: int) -> None:
        self.title = title
        self.total = total
        self.done = 0
        self._started = time.monotonic()

    def finished(self, what: str) -> None:
        self.done += 1
        left = self.total - self.done
        seconds = (time.monotonic() - self._started) / self.done * left
        estimate = f", about {_duration(seconds)} left" if left > 0 else ""
        say(f"{self.title} [{self.done}/{self.total}{estimate}] {what}")


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"
