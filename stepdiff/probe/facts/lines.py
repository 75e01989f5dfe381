"""Lists the lines of the overlay that run. A line costs one call, when it first runs."""

import os
import sys
from pathlib import Path
from types import CodeType
from typing import Any

from stepdiff.probe.plan import LINES, Plan


def install(plan: Plan) -> None:
    monitoring: Any = getattr(sys, "monitoring", None)
    if not monitoring or monitoring.get_tool(monitoring.COVERAGE_ID):
        return  # before Python 3.12, or under coverage.py; a search then takes every line for run
    tool, events, top = monitoring.COVERAGE_ID, monitoring.events, plan.overlay + os.sep
    # Unbuffered, so that a run which hangs or is killed has told how far it came.
    listing = Path(plan.folder, LINES.format(rank=os.environ.get("RANK", 0))).open("ab", 0)  # noqa: SIM115

    def started(code: CodeType, _offset: int) -> object:
        if code.co_filename.startswith(top):
            monitoring.set_local_events(tool, code, events.LINE)
        return monitoring.DISABLE

    def reached(code: CodeType, line: int) -> object:
        listing.write(os.fsencode(f"{line} {code.co_filename.removeprefix(top)}\n"))
        return monitoring.DISABLE

    monitoring.use_tool_id(tool, "stepdiff")
    monitoring.register_callback(tool, events.PY_START, started)
    monitoring.register_callback(tool, events.LINE, reached)
    monitoring.set_events(tool, events.PY_START)
