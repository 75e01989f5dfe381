"""Secrets, from a run's environment and arguments through to data/ and the report."""

import gzip

from lab import skip_drawing
from toy import make_project

from stepdiff.case import Request
from stepdiff.cli import main
from stepdiff.measure.sources import fetch
from stepdiff.records.run import load_runs
from stepdiff.workflows.investigate import investigate

TELLS_ALL = """\
import os, sys, torch

print("arguments", [word for word in sys.argv if len(word) > 5])
for name, value in os.environ.items():
    print(f"{name}={value}")
weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(3):
    weight.sum().backward()
    optimizer.step()
if "--refused" in sys.argv:
    raise PermissionError(f"{os.environ['HF_TOKEN']} has expired")
"""
CASE = """
script = "train.py"
steps = 3
rounds = 1
gib = 0.5
args = "--wandb-api-key zq-in-a-flag --password=zq-joined --hf-token zq- --lr 1"
env = { WANDB_API_KEY = "zq-in-the-case", REPORT_TO = "https://me:zq-in-a-url@example.invalid" }
[arms.baseline]
[arms.candidate]
args = "--refused"
pins = ["engine @ https://me:zq-in-a-pin@example.invalid/engine.whl"]
"""
ENVIRONMENT = {
    "HF_TOKEN": "zq-exported",
    "HUB_TOKEN": "zq-exported-and-zq-longer",
    "SSH_PRIVATE_KEY": "zq-first-line\nzq-second-line",
    "TORCH_HUB_TOKEN": "zq-among-the-speed-variables",
}


def test_no_secret_is_stored_kept_or_reported(tmp_path, monkeypatch, capfd):
    skip_drawing(monkeypatch)
    monkeypatch.delenv("STEPDIFF_CACHE", raising=False)
    monkeypatch.setattr(fetch, "install_without_dependencies", lambda *_: None)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    project = make_project(tmp_path, CASE, TELLS_ALL)
    monkeypatch.chdir(tmp_path)
    for arm, purpose in [("baseline", "profile"), ("candidate", "timing")]:
        assert main(["run", "--world", "cpu", "--arm", arm, "--purpose", purpose]) == 0
    assert main(["keep"]) == 0
    report = investigate(project, Request(world="recorded")).markdown

    assert [stored.run.status for stored in load_runs(project.data / "toy")] == ["ok", "crashed"]
    assert "PermissionError: (redacted) has expired" in report
    assert "zq-" not in "".join(capfd.readouterr())
    for file in [*project.data.rglob("*.*"), *tmp_path.glob("report.*")]:
        content = file.read_bytes()
        assert b"zq-" not in (gzip.decompress(content) if file.suffix == ".gz" else content), file
