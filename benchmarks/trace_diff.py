"""Finds where HolisticTraceAnalysis's TraceDiff, which gives no verdict, ranks a function.

It gets the same two traces as stepdiff, over all their steps. A rank is the function's place among
the rows that grew, and it wins its ties. There are three orders. "As printed" sorts all rows,
operators included, by `diff_duration`, which includes callees. "By added time" sorts Megatron's
functions alone in the same way, and "by ratio" sorts those by B's duration over A's.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from speed import PEER
from uv import find_uv_bin

Row = tuple[str, float, float]  # TraceDiff's name, and its total durations in A and in B
_LINE = re.compile(r"\(\d+\): ")
# By default it would read the first step alone, and round each call down by a microsecond.
_PROGRAM = """
import os, sys
os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
from hta.trace_diff import LabeledTrace, TraceDiff
a, b = LabeledTrace("a", trace_dir="a"), LabeledTrace("b", trace_dir="b")
table = TraceDiff.compare_traces(
    a, b, control_iteration=a.iterations(), test_iteration=b.iterations()
)
table[["a_total_duration", "b_total_duration"]].reset_index().to_json("table.json", orient="values")
"""


class Ranks(NamedTuple):
    as_printed: int | None
    by_added_time: int | None
    by_ratio: int | None


def ranks_of(site: str, a: Sequence[Path], b: Sequence[Path], scratch: Path) -> Ranks:
    """By each side's last trace. The peer runs in an environment of its own."""
    for side, traces in (("a", a), ("b", b)):
        (scratch / side).mkdir()
        (scratch / side / traces[-1].name).symlink_to(traces[-1])
    isolated = [find_uv_bin(), "run", "-q", "--isolated", "--no-project", "--with", PEER]
    command = [*isolated, "python", "-c", _PROGRAM]
    done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{PEER} failed:\n{done.stderr[-2000:]}")
    return ranks_in(json.loads((scratch / "table.json").read_text()), site)


def ranks_in(rows: Iterable[Row], site: str) -> Ranks:
    """The table as it comes, and twice with help. A name holds the function's line, so a patch
    splits the row of each function below it: the help joins them, and drops all but Megatron."""
    named = [(_LINE.sub(":", name), a, b) for name, a, b in rows]
    before: Counter[str] = Counter()
    after: Counter[str] = Counter()
    for name, a, b in named:
        if name.startswith("megatron/"):
            before[name] += a
            after[name] += b
    joined = [(name, before[name], after[name]) for name in before]

    def rank(table: list[Row], growth: Callable[[float, float], float]) -> int | None:
        grown = [(growth(a, b), name) for name, a, b in table if b > a]
        grown.sort(key=lambda row: (-row[0], row[1] != site))  # it wins its ties
        names = [name for _, name in grown]
        return names.index(site) + 1 if site in names else None

    return Ranks(
        as_printed=rank(named, lambda a, b: b - a),
        by_added_time=rank(joined, lambda a, b: b - a),
        by_ratio=rank(joined, lambda a, b: b / max(a, 1)),
    )
