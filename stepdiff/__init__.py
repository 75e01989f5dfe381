"""Why is this version of a Megatron training slower or bigger than that one?

This is the whole public API; docs/reference.md describes it. Each function imports what it needs
when it is called, because the command line and every training process import this file.
"""

from os import PathLike
from pathlib import Path
from typing import Any

from stepdiff.records.errors import InputError

__all__ = ["InputError", "compare", "investigate", "read_file"]


def read_file(path: str | PathLike[str]) -> dict[str, Any]:
    """A log, trace, snapshot or launch script, as `stepdiff read --json` gives it."""
    from stepdiff.read import kind
    from stepdiff.report.one_file import reading_json

    return _as_printed(reading_json(kind.read_file(Path(path))))


def compare(a: str | PathLike[str], b: str | PathLike[str]) -> dict[str, Any]:
    """Two files or folders, as `stepdiff compare --json` gives them."""
    from stepdiff.report.compare_json import comparison_json
    from stepdiff.workflows import compare as workflow

    return _as_printed(comparison_json(workflow.compare(a, b)))


def investigate(
    project: str | PathLike[str] = ".",
    *,
    output: str | PathLike[str] | None = None,
    **parameters: Any,
) -> Path:
    """Measures and reports as run_all.ipynb does, with its parameters. Returns report.md's path."""
    from stepdiff.case import find_project, parse_request
    from stepdiff.report.publish import MARKDOWN
    from stepdiff.workflows import investigate as workflow

    found = find_project(Path(project))
    folder = Path(output or found.root)
    workflow.investigate(found, parse_request(**parameters), folder)
    return folder / MARKDOWN


def _as_printed(content: dict[str, Any]) -> dict[str, Any]:
    """Through JSON, so that no internal record reaches the caller and NaN becomes None."""
    import msgspec

    return msgspec.json.decode(msgspec.json.encode(content, enc_hook=str))
