"""The folder that holds an investigation: its cases, data and cache."""

import os
from pathlib import Path

from msgspec import Struct

from stepdiff.case.load import CASE_FILE
from stepdiff.records.errors import InputError

CACHE_VARIABLE = "STEPDIFF_CACHE"
SCRATCH = ".stepdiff"  # the project of the scripts that are run with no case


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
    def pages(self) -> Path:
        """Each folder in it has a further report, to which the project's own links."""
        return self.root / "pages"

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
        f"{start}: no cases/NAME/{CASE_FILE} here or above. Give a launch script, a Python script"
        " or `-- COMMAND`, or make a project with `stepdiff new DIR`."
    )


def scratch_project(start: Path | None = None) -> Project:
    """Return the hidden project of the working directory. `hide_from_git` makes its folder."""
    return Project((start or Path.cwd()).resolve() / SCRATCH)


def hide_from_git(project: Project) -> None:
    try:
        project.root.mkdir(exist_ok=True)
        if not (ignore := project.root / ".gitignore").exists():
            ignore.write_text("# stepdiff keeps its runs here. The folder may be deleted.\n*\n")
    except OSError as error:
        raise InputError(
            f"{project.root}: {error.strerror}. stepdiff keeps its runs there, so start it in a"
            " folder that you may write to."
        ) from error
