"""Compare the files that a user already has."""

from os import PathLike
from pathlib import Path

from stepdiff.analyze.comparison import Comparison, compare_sides
from stepdiff.analyze.side import read_side


def compare(a: str | PathLike[str], b: str | PathLike[str]) -> Comparison:
    """Each side is one file, or a folder that is searched recursively."""
    return compare_sides(read_side(Path(a)), read_side(Path(b)))
