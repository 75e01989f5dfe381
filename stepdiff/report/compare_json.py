"""A comparison as the JSON object of `stepdiff compare --json`. docs/json.md lists the keys."""

from typing import Any

from msgspec import to_builtins

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.memory.ledger import MemoryLedger
from stepdiff.analyze.time.ledger import TimeLedger
from stepdiff.report.compare_words import verdict

_TIME_KEYS = (
    "site",
    "delta_ms",
    "calls_a",
    "calls_b",
    "a_ms",
    "b_ms",
    "with_callees_ms",
    "noise",
    "library_call",
    "kernels",
)
_MEMORY_KEYS = ("site", "delta_bytes", "a_bytes", "b_bytes", "held_delta_bytes", "call_path")


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    memory = comparison.memory
    return {
        "summary": " ".join(verdict(comparison)),
        "time": to_builtins(comparison.time),
        "memory": memory and {**to_builtins(memory), "change": memory.change},
        "accuracy": to_builtins(comparison.accuracy),
        "time_ledger": comparison.time_ledger and _time_ledger(comparison.time_ledger),
        "memory_ledger": comparison.memory_ledger and _memory_ledger(comparison.memory_ledger),
        "config": to_builtins(comparison.config),
        "warnings": comparison.warnings,
        "known_causes": [
            {
                "status": "suspect",
                "side": suspect.side,
                "matched": suspect.matched,
                **_picked(suspect.cause, ("title", "url", "symptom", "remedy")),
            }
            for suspect in comparison.known_causes
        ],
        "to_collect": comparison.to_collect,
    }


def _time_ledger(ledger: TimeLedger) -> dict[str, Any]:
    return {
        "gap_ms": ledger.gap_ms,
        "rows": [_picked(row, _TIME_KEYS) for row in ledger.rows],
        "phases": to_builtins(ledger.phases),
        "a": to_builtins(ledger.a),
        "b": to_builtins(ledger.b),
    }


def _memory_ledger(ledger: MemoryLedger) -> dict[str, Any]:
    return {
        "gap_bytes": ledger.gap_bytes,
        "rows": [_picked(row, _MEMORY_KEYS) for row in ledger.rows],
    }


def _picked(record: object, keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: getattr(record, key) for key in keys}
