import json
import subprocess
import sys
from pathlib import Path

import papermill
import pytest
from lab import Lab, skip_drawing

from stepdiff.case import Request
from stepdiff.records.errors import InputError
from stepdiff.workflows import investigate
from stepdiff.workflows.investigate_notebooks import Pipeline, Step
from stepdiff.workflows.measure import Measured

ROOT = Path(__file__).parents[2]
RUN_ALL = ROOT / "run_all.ipynb"
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    root = tmp_path / "a project é"
    made = Lab(root, story=True)
    (root / "notebooks").symlink_to(ROOT / "notebooks")
    (root / RUN_ALL.name).write_bytes(RUN_ALL.read_bytes())
    monkeypatch.chdir(root)
    return made


def run_papermill(*words, cwd=None):
    command = [sys.executable, "-m", "papermill", *words]
    return subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def test_bare_papermill_from_elsewhere_writes_the_report_without_torch(lab, tmp_path, monkeypatch):
    lab.slow({"old": 0, "new": 1000, "fixed": 0})
    (tmp_path / "torch.py").write_text("raise SystemError('torch was imported')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = run_papermill(lab.project.root / RUN_ALL.name, "-r", "world", "recorded", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    expected = lab.report(world="recorded")
    assert Path("report.md").read_text(encoding="utf-8") == expected.markdown
    assert {name: Path(name).read_bytes() for name in expected.files} == expected.files
    shown = "".join(json.loads(done.stdout)["cells"][-1]["outputs"][-1]["data"]["text/html"])
    assert "STORY" in shown and "data:image/png" in shown


def test_a_mistyped_parameter_is_refused_in_the_last_line(lab):
    done = run_papermill(RUN_ALL.name, "out.ipynb", "-r", "wrold", "recorded")
    assert done.returncode
    assert done.stderr.strip().splitlines()[-1].startswith("stepdiff: unknown parameter wrold; al")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"version": 0.2}, "write `-r version VERSION`"),
        ({"candidate": float("inf")}, "write `-r candidate VERSION`"),
        ({"world": "gpu"}, "allowed: auto, node"),
        ({"cases": "[toy,other]"}, "no case 'other'; allowed: toy"),
        ({"a": "here"}, "a and b go together"),
        ({"a": 1.5, "b": "there"}, "write `-r a PATH`"),
        ({"a": "here", "b": "there", "world": "cpu"}, "run no case"),
    ],
)
def test_a_wrong_value_is_refused_before_anything_runs(lab, given, message):
    with pytest.raises(InputError, match=message):
        Pipeline(given)


def test_help_lists_every_parameter():
    listed = papermill.inspect_notebook(RUN_ALL)
    assert list(listed) == [*Request.__struct_fields__, "a", "b", "output"]
    assert all(parameter["help"] for parameter in listed.values())


@pytest.mark.parametrize("path", [RUN_ALL, *NOTEBOOKS], ids=lambda path: path.stem)
def test_notebooks_are_stripped_and_name_no_case(path):
    notebook = json.loads(path.read_text(encoding="utf-8"))
    assert notebook["metadata"]["kernelspec"]["name"] == "python3"
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook["cells"])
    assert "latency" not in json.dumps(notebook)


def test_a_notebook_works_by_itself_from_its_own_folder(lab, monkeypatch):
    lab.rounds({"old": 100, "new": 150})
    monkeypatch.chdir(lab.folder)
    assert "| release 2.0 |" in Step({"drafts": ""}).section("memory").markdown


def test_a_fallback_reaches_the_top_of_the_report(lab, monkeypatch):
    skip_drawing(monkeypatch)
    monkeypatch.setattr(investigate, "measure_case", lambda *_: Measured(fallback="no torch"))
    lab.rounds({"old": 100, "new": 150})
    Step({"drafts": "drafts"}).measure()
    first = Step({"drafts": "drafts"}).report().markdown.split("\n\n")[1]
    assert first.startswith("> **Nothing could be measured") and first.endswith("no torch")


def test_two_folders_need_no_project(lab, tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    lab.rounds({"old": 100}, count=1)
    lab.rounds({"new": 150}, count=1, local=True)
    monkeypatch.chdir(tmp_path)
    pipeline = Pipeline({"a": lab.project.data / "toy", "b": lab.project.local / "toy"})
    pipeline.run("1_measure")
    pipeline.publish()
    assert "**B is slower" in (tmp_path / "report.md").read_text()
