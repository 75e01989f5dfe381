"""Compare the files that a user already has."""

from os import PathLike
from pathlib import Path

from stepdiff.analyze.comparison import Comparison, compare_sides
from stepdiff.analyze.side import read_side
from stepdiff.records.errors import InputError


def compare(a: str | PathLike[str], b: str | PathLike[str]) -> Comparison:
    """Each side is one file, or a folder that is searched recursively."""
    return compare_sides(read_side(Path(a)), read_side(Path(b)))


def write_report(comparison: Comparison, folder: Path) -> None:
    """report.md, report.html and figures/."""
    try:
        from stepdiff.report.comparison import comparison_report
        from stepdiff.report.publish import publish

        publish(comparison_report(comparison), folder)
    except ModuleNotFoundError as error:
        raise InputError(
            f"a report needs {error.name}, which comes with stepdiff's `report` extra: "
            "install stepdiff[report]"
        ) from error
