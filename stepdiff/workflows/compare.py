"""Compares the files that a user already has."""

from os import PathLike
from pathlib import Path

from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.sides.files import read_side


def compare(a: str | PathLike[str], b: str | PathLike[str]) -> Comparison:
    """Compare two sides. Each is one file, or a folder that is searched recursively."""
    return Comparison(read_side(Path(a), "A"), read_side(Path(b), "B"))
