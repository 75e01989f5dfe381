"""Reads the golden values of Megatron-LM's functional tests, as the log that they came from."""

import json
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from stepdiff.megatron_facts.logs.formats import GOLDEN_METRICS
from stepdiff.read.log.lines import count, finite
from stepdiff.records.errors import KindNotRead
from stepdiff.records.recordings.log import Log, MemoryReading

MAX_CHARS = 64 * 2**20
_OPENING = re.compile(r'(?:\s|json)*\{\s*"[^"\n]{1,80}"\s*:\s*[{\d]')
_METRIC = re.compile(r'"\s*:\s*\{\s*"(?:start_step|end_step|step_interval|values)"')


def is_golden(head: str) -> bool:
    """Return whether a file begins like golden values, whatever the order of its keys."""
    return bool(_OPENING.match(head) and _METRIC.search(head[:1000]) and '"start_step"' in head)


def golden_log(text: str, path: Path) -> Log:
    try:
        document, _ = json.JSONDecoder().raw_decode(text, text.index("{"))
        metrics: dict[str, dict[int, float]] = defaultdict(dict)
        for key, name in GOLDEN_METRICS.items():
            if key in document:
                metrics[name] = _by_iteration(document[key])
        losses = metrics["lm_loss"] or metrics["other_loss"]
        if "iteration_timing_avg" in document and losses:  # all that the oldest files have
            metrics["seconds"] = {max(losses): float(document["iteration_timing_avg"])}
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise KindNotRead(f"{path}: golden values that are cut off or corrupt ({error})") from error
    iterations = sorted({*losses, *metrics["seconds"], *metrics["grad_norm"]})

    def column(values: dict[int, float]) -> np.ndarray:
        return np.array([finite(values.get(at)) for at in iterations], float)

    def size(name: str, at: int) -> int:
        value = metrics[name].get(at, math.nan)
        return round(value) if 0 < value < 2**62 else 0

    return Log(
        trainer="golden values",
        iteration=np.array(iterations, np.int32),
        step_ms=np.round(column(metrics["seconds"]) * 1000, 6),
        lm_loss=column(losses),
        grad_norm=column(metrics["grad_norm"]),
        batch=np.array([count(metrics["batch"].get(at)) for at in iterations], np.int32),
        memory=[
            MemoryReading(None, at, size("allocated", at), peak, size("reserved", at) or None)
            for at in sorted(metrics["peak"])
            if (peak := size("peak", at))
        ],
    )


def _by_iteration(metric: dict[str, Any]) -> dict[int, float]:
    """Return a metric's values. Older files have a list, whose steps count from 0."""
    values = metric["values"]
    if isinstance(values, list):
        first, interval = metric["start_step"] + 1, metric["step_interval"]
        values = {first + index * interval: value for index, value in enumerate(values)}
    return {
        count(int(step)): math.nan if value is None else float(value)
        for step, value in dict(values).items()
    }
