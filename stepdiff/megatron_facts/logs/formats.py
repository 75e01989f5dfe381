"""The step lines of the trainers around Megatron, and its own golden values.

A format names its lines by a marker, and gives the text before each number that it holds:

    iteration, planned, epoch   the step, the last step, and how often those began again
    seconds, ms                 a step's time
    mean_s, steps_per_s         the same since training began
    lm_loss, grad_norm, batch
    peak_gib, reserved_gib      the most that was allocated, and reserved
"""

import re
from typing import NamedTuple


class LineFormat(NamedTuple):
    trainer: str
    markers: tuple[str, ...]  # one of them is in each of its lines
    fields: dict[str, str]
    redrawn: bool = False  # a step's line comes several times, from each rank or as a bar
    timed_by_clock: bool = False  # only the time stamps before its lines tell a step's time


def _key(names: str) -> str:
    """Return a pattern for these keys of a dict, as Python or JSON prints it."""
    return rf"""["'](?:{names})\\?["']: ?\\?["']?"""


_SWIFT_STEP = _key("iteration|global_step/max_steps")
_BAR = r"\| *"

FORMATS = [
    LineFormat(
        "ms-swift",
        ("remaining_time", "train_speed("),
        {
            "iteration": _SWIFT_STEP,
            "planned": _SWIFT_STEP + r"\d+/",
            "lm_loss": _key("loss|lm loss"),
            "grad_norm": _key("grad_norm"),
            "seconds": _key("elapsed_time_per_iteration"),
            "mean_s": _key(r"train_speed\(s/it\)"),
            "steps_per_s": _key(r"train_speed\(iter/s\)"),
            "reserved_gib": _key(r"memory\(GiB\)"),
        },
    ),
    LineFormat(
        "verl",
        (" - timing_s/", " - actor/", " - train/", " - perf/"),
        {
            "iteration": r"(?<![\w/])step:",
            "lm_loss": " - train/loss:",
            "grad_norm": " - (?:actor|train)/grad_norm:",
            "seconds": r" - (?:timing_s/step|perf/time_per_step|train/time\(s\)):",
            "peak_gib": "perf/max_memory_allocated_gb:",  # in 2**30 bytes, for all its name
            "reserved_gib": "perf/max_memory_reserved_gb:",
        },
    ),
    LineFormat(
        "slime",
        ("'train/loss'", "'train/grad_norm'", "'perf/step_time'"),
        {
            "iteration": r"(?<![\w-])step (?=\d+: \{)",  # a rollout's time joins its last step
            "lm_loss": _key("train/loss"),
            "grad_norm": _key("train/grad_norm"),
            "seconds": _key("perf/step_time"),
        },
    ),
    LineFormat(
        "NeMo",
        ("train_step_timing in s=",),
        {
            # The bar's own count, as it rounds global_step to three digits.
            "epoch": "Epoch ",
            "iteration": _BAR + r"(?=\d+/\d+ \[)",
            "planned": _BAR + r"\d+/(?=\d+ \[)",
            "lm_loss": "reduced_train_loss=",
            "grad_norm": r"\bgrad_norm=",
            "seconds": "train_step_timing in s=",
        },
        redrawn=True,
    ),
    LineFormat(
        "torchtitan",
        (" tps: ", " wps: "),
        {
            "iteration": "(?<!validate )step: +",
            "lm_loss": r"(?<!validate )step: +\d+ +loss: +",
            "grad_norm": "grad_norm: +",
            "reserved_gib": r"(?<!validate )step: [^\n]{0,80}memory: +(?=[\d.]+GiB)",
        },
        redrawn=True,
        timed_by_clock=True,
    ),
    LineFormat(
        "MLPerf",
        ('"tracked_stats"',),
        {
            "iteration": _key("step"),
            "lm_loss": _key("train_loss|reduced_train_loss"),
            "grad_norm": _key("grad_norm"),
            "seconds": _key("train_step_time"),
        },
    ),
]
# What is left of Megatron's line, or of Bridge's on rank 0, when only the time is pasted.
PASTED_TIME = LineFormat(
    "pasted",
    ("elapsed time per iteration", "train_step_timing in s:", "Step Time"),
    {
        "ms": r"elapsed time per iteration \(ms\) ?[:=]? *",
        "seconds": r"(?:elapsed time per iteration \(s\)|train_step_timing in s|Step Time) ?: *",
    },
)
ELAPSED = re.compile(_key("elapsed_time") + r"(?:(\d+)d )?(?:(\d+)h )?(?:(\d+)m )?(\d+)s")
# ms-swift 3 adds the most that any rank has reserved to Megatron's line.
INLINE_MEMORY_MARKER = "memory(GiB):"
INLINE_MEMORY = re.compile(
    r"iteration\s+(\d{1,9})/\s*\d+\s*\|(?:[^|/]{0,80}\|){0,6}?\s*memory\(GiB\):\s*(\d{1,6}\.?\d*)\s*\|"
)

# The metrics of Megatron-LM's tests/functional_tests/**/golden_values*.json
GOLDEN_METRICS = {
    "lm loss": "lm_loss",
    "total loss": "other_loss",
    "grad-norm": "grad_norm",
    "batch-size": "batch",
    "iteration-time": "seconds",
    "mem-allocated-bytes": "allocated",
    "mem-max-allocated-bytes": "peak",
    "mem-reserved-bytes": "reserved",
}
