"""Marks, in a profile, the garbage collections that Python sets off by itself."""

import gc
from typing import Any

import torch

GARBAGE = "(garbage collection)"  # as in records/recordings/trace.py


def mark_collections() -> None:
    open_marks: list[Any] = []

    def mark(phase: str, _: object) -> None:
        # A call of gc.collect() comes whatever the count, and is its caller's own doing.
        if phase == "start" and gc.isenabled() and gc.get_count()[0] >= gc.get_threshold()[0]:
            open_marks.append(torch._C._profiler._RecordFunctionFast(GARBAGE))
            open_marks[-1].__enter__()
        elif open_marks:
            open_marks.pop().__exit__(None, None, None)

    gc.callbacks.append(mark)
