"""A comparison as the object that `compare --json` and `check --json` print. See docs/json.md."""

from typing import Any

from msgspec import to_builtins

from stepdiff.analyze.comparison import Comparison


def to_json(comparison: Comparison) -> dict[str, Any]:
    questions = comparison.questions
    content = {
        "summary": " ".join(comparison.verdict()),
        **{question.name: question.as_json() for question in questions},
        **{
            f"{question.name}_ledger": question.ledger and question.ledger.as_json()
            for question in (comparison.time, comparison.memory)
        },
        "config": comparison.config,
        "warnings": [caveat.text for caveat in comparison.caveats],
        "known_causes": [
            {"status": "suspect", "side": suspect.side, "matched": suspect.matched}
            | {key: getattr(suspect.cause, key) for key in ("title", "url", "symptom", "remedy")}
            for suspect in comparison.known_causes
        ],
        "to_collect": comparison.to_collect(),
    }
    return to_builtins(content, enc_hook=str)  # for sites
