"""What the notebooks call: their parameters, their order, and errors of one line."""

import ast
import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil
from traitlets.config import Config

from stepdiff.case import Project, Request, find_project, parse_request
from stepdiff.measure.progress import say
from stepdiff.records.errors import InputError
from stepdiff.report.publish import MARKDOWN, PAGE, Document, publish
from stepdiff.workflows.investigate import Drafts, Investigation

Namespace = Mapping[str, Any]  # a notebook's globals()

LONGEST_SOCKET_PATH = 95
_REQUEST = Request.__struct_fields__
_PATHS = ("a", "b", "output")


class Refused(InputError):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [f"stepdiff: {self}"]


@contextmanager
def _in_one_line() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise Refused(str(error)) from None


class Step(Investigation):
    """One of notebooks/. Under run_all.ipynb it passes its work on, through the file `drafts`."""

    @_in_one_line()
    def __init__(self, namespace: Namespace) -> None:
        given = _parameters(namespace, (*_REQUEST, "drafts"))
        self._file = Path(drafts) if (drafts := given.pop("drafts", "")) else None
        super().__init__(_project(), parse_request(**given), _load(self._file))

    @_in_one_line()
    def measure(self) -> None:
        try:
            super().measure()
        except KeyboardInterrupt:  # papermill itself says only "Aborted!"
            say("interrupted. Finished runs are kept; rerun to resume.")
            raise
        self._pass_on()

    @_in_one_line()
    def section(self, name: str) -> Document:
        shown = super().section(name)
        self._pass_on()
        return shown

    def _pass_on(self) -> None:
        try:
            if self._file:
                self._file.write_bytes(msgspec.msgpack.encode(self.drafts))
        except OSError as error:
            raise InputError(f"{self._file}: {error.strerror}") from error


class Pipeline:
    """run_all.ipynb: the cases of a project, or two folders of someone's own files."""

    @_in_one_line()
    def __init__(self, namespace: Namespace) -> None:
        given = _parameters(namespace, (*_REQUEST, *_PATHS))
        self._a, self._b, output = (_path(name, given.pop(name, "")) for name in _PATHS)
        self._request = parse_request(**given)
        if bool(self._a) != bool(self._b):
            raise InputError("a and b go together: give both, or neither")
        if self._a and self._request != Request():
            raise InputError("a and b compare files and run no case; only output goes with them")
        if self._a:
            self._output = output or Path.cwd()
            return
        self._investigation = Investigation(_project(), self._request)
        self._output = output or self._investigation.project.root
        self._scratch = tempfile.TemporaryDirectory(prefix="stepdiff-")
        self._drafts = Path(self._scratch.name) / "drafts"

    @_in_one_line()
    def run(self, name: str) -> None:
        """Runs notebooks/NAME.ipynb on every requested case, in a kernel of its own."""
        import papermill

        if self._a:
            return
        root = self._investigation.project.root
        path = root / "notebooks" / f"{name}.ipynb"
        if not path.is_file():
            raise InputError(f"{path}: no such notebook. `stepdiff new DIR` makes a whole project.")
        logging.getLogger("papermill").setLevel(logging.ERROR)
        values = msgspec.structs.asdict(self._request) | {"drafts": str(self._drafts)}
        values["cases"] = list(self._request.cases)
        wanted = {name: values[name] for name in papermill.inspect_notebook(path) if name in values}
        try:
            config = _private_sockets(self._drafts.with_name("kernel"))
            papermill.execute_notebook(
                path, None, wanted, progress_bar=False, cwd=root, config=config
            )
        except papermill.PapermillExecutionError as error:
            if error.ename == Refused.__name__:
                raise InputError(error.evalue) from None
            raise

    @_in_one_line()
    def publish(self) -> Document:
        if self._a and self._b:
            from stepdiff.report.comparison import comparison_report
            from stepdiff.workflows.compare import compare

            report = comparison_report(compare(self._a, self._b))
        else:
            project = self._investigation.project
            report = Investigation(project, self._request, _load(self._drafts)).report()
        publish(report, self._output)
        say(f"wrote {self._output / MARKDOWN} and {PAGE}")
        return report


def _parameters(namespace: Namespace, allowed: tuple[str, ...]) -> dict[str, Any]:
    """papermill only warns of a name that it does not know, and sets it all the same."""
    injected = [cell for cell in namespace.get("In", ()) if cell.startswith("# Parameters\n")]
    for node in ast.walk(ast.parse(injected[-1] if injected else "")):
        is_set = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        name = getattr(node, "id", "")
        if is_set and name not in allowed and not name.startswith("PAPERMILL_"):
            raise InputError(f"unknown parameter {name}; allowed: {', '.join(allowed)}")
    return {name: namespace[name] for name in allowed if name in namespace}


def _path(name: str, value: object) -> Path | None:
    if not isinstance(value, str | Path):
        raise InputError(f"{name} arrived as {value!r}, not as text; write `-r {name} PATH`")
    return Path(value).expanduser().absolute() if value else None


def _project() -> Project:
    """A kernel starts in papermill's working directory, and is not told where its notebook is.
    If that directory is in no project, papermill's command line still names the notebook."""
    try:
        return find_project()
    except InputError:
        with suppress(psutil.Error):
            parent = psutil.Process().parent()
            for word in parent.cmdline() if parent else ():
                if word.endswith(".ipynb") and Path(word).is_file():
                    return find_project(Path(word).parent)
        raise


def _private_sockets(path: Path) -> Config:
    """Over TCP, each kernel would print a warning that it is not encrypted."""
    fits = os.name == "posix" and len(bytes(path)) < LONGEST_SOCKET_PATH
    return Config({"KernelManager": {"transport": "ipc", "ip": str(path)}} if fits else {})


def _load(file: Path | None) -> Drafts | None:
    if file and file.is_file():
        return msgspec.msgpack.decode(file.read_bytes(), type=Drafts)
    return None
