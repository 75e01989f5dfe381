"""The folder that holds an investigation: its cases, data and cache."""

import os
from pathlib import Path

from msgspec import Struct

from stepdiff.case.load import CASE_FILE
from stepdiff.records.errors import InputError

CACHE_VARIABLE = "STEPDIFF_CACHE"


class Project(Struct, frozen=True):
    root: Path

    @property
    def cases(self) -> Path:
        return self.root / "cases"

    @property
    def data(self) -> Path:
        return self.root / "data"

    @property
    def local(self) -> Path:
        return self.data / "local"

    @property
    def cache(self) -> Path:
        return Path(os.environ.get(CACHE_VARIABLE) or self.root / ".cache").resolve()

    @property
    def case_names(self) -> list[str]:
        return sorted(path.parent.name for path in self.cases.glob(f"*/{CASE_FILE}"))


def find_project(start: Path | None = None) -> Project:
    """Return the nearest folder with a case, from `start` or the working directory upwards."""
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if Project(folder).case_names:
            return Project(folder)
    raise InputError(
        f"{start}: no cases/NAME/{CASE_FILE} here or above. `stepdiff new DIR` makes a project."
    )
