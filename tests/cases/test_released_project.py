"""A project that the released `stepdiff new` made still gives its report."""

import subprocess
import sys
from pathlib import Path

import pytest

RELEASED = "fbf9352"
ITS_OWN = ["run_all.ipynb", "notebooks", "cases", "data"]


def test_its_own_notebooks_cases_claims_and_data_give_the_same_answers(tmp_path):
    archive = subprocess.run(
        ["git", "archive", RELEASED, *ITS_OWN], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"this checkout has no commit {RELEASED}")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)

    command = ["-m", "papermill", "run_all.ipynb", "report.ipynb", "-r", "world", "recorded"]
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    report = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "needs 46.1% more memory" in report and "takes 5% more time" in report
    assert "silently drops gradient bucketing" in report  # its explanation, so its claims held
    assert "bookkeeping that never changes" in report
