"""Only for the notebooks of projects that an earlier `stepdiff new` made, which import it."""

import logging
from pathlib import Path

from msgspec.structs import asdict

from stepdiff.case import Case
from stepdiff.workflows.notebook import Notebook, Refused


class Step(Notebook):
    @property
    def cases(self) -> list[Case]:
        return self._investigation().cases


class Pipeline(Notebook):
    def run(self, name: str) -> None:
        """The report no longer needs notebooks/NAME.ipynb, but its owner may have added to it."""
        import papermill

        if self._paths()[0]:
            return
        if name == "1_measure":
            self.measure()
        investigation = self._investigation()
        root, request = investigation.project.root, investigation.request
        path: Path = root / "notebooks" / f"{name}.ipynb"
        if not path.is_file():
            raise Refused(f"{path}: no such notebook. `stepdiff new DIR` makes a whole project.")
        logging.getLogger("papermill").setLevel(logging.ERROR)
        values = asdict(request) | {"cases": list(request.cases), "remeasure": False}
        wanted = {name: values[name] for name in papermill.inspect_notebook(path) if name in values}
        try:
            papermill.execute_notebook(path, None, wanted, progress_bar=False, cwd=root)
        except papermill.PapermillExecutionError as error:
            if error.ename == Refused.__name__:
                raise Refused(error.evalue) from None
            raise
