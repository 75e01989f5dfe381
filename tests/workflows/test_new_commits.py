"""From a new version to the report, with real launches. The overlays have tests of their own."""

import pytest
from toy import answer_patch, commit, core_source, git, make_project, use_upstream

from stepdiff.case import parse_request
from stepdiff.records.errors import InputError
from stepdiff.records.run import load_runs
from stepdiff.workflows.investigate import investigate

pytestmark = pytest.mark.usefixtures("forked_workers")

CORE = "megatron/core/__init__.py"
CASE = """
script = "train.py"
question = "memory"
ranks = 2
steps = 3
rounds = 1
gib = 0.5
[arms.baseline]
megatron = "main"
purposes = ["snapshot"]
[arms.candidate]
megatron = "main"
purposes = ["snapshot"]
[arms.fixed]
patches = ["fix.patch"]
"""
TRAIN = """\
import torch
import megatron.core

def work():
    return torch.ones(megatron.core.ANSWER)

weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
while True:
    (weight.sum() * work().sum()).backward()
    optimizer.step()
"""


def test_an_edited_checkout_is_measured_alone_and_reported(tmp_path, monkeypatch):
    upstream, _ = use_upstream(monkeypatch, tmp_path)
    commit(upstream, {CORE: core_source(100)})
    project = make_project(tmp_path / "lab", CASE, TRAIN)
    (project.cases / "toy/fix.patch").write_text(answer_patch(900, 100))
    report = project.root / "report.md"

    investigate(project, parse_request(world="cpu"))
    assert "1 patch left out (already merged)" in report.read_text()
    earlier = {stored.folder for stored in load_runs(project.local / "toy")}

    git(tmp_path, "clone", "-q", upstream, "checkout")
    (tmp_path / "checkout" / CORE).write_text(core_source(50000))
    investigate(project, parse_request(world="cpu", candidate=str(tmp_path / "checkout")))
    made = [s.run for s in load_runs(project.local / "toy") if s.folder not in earlier]
    assert {run.arm: run.status for run in made} == {
        "candidate": "ok",
        "fixed": "patch does not apply",
    }
    text = report.read_text()
    assert "train.py:work" in text and "local checkout" in text and "(does not apply)" in text
    assert str(tmp_path) not in text
    assert "**Confirmed.**" in text and "+ANSWER = 100" in text  # it looked for the cause unasked

    with pytest.raises(InputError, match="nowhere"):
        investigate(project, parse_request(version="nowhere"))
    assert report.read_text() == text


def test_a_misspelt_model_key_is_refused_before_anything_runs(tmp_path):
    text = 'script = "train.py"\n[arms.baseline]\n[arms.candidate]\n[model]\nlayers = 2'
    project = make_project(tmp_path, text)
    with pytest.raises(InputError, match=r"case.toml: model: unknown key layers; allowed: num_lay"):
        investigate(project, parse_request(world="cpu"))
    assert not project.local.exists()
