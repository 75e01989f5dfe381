"""Secrets, from a run's environment and arguments through to data/ and the report."""

import gzip
import json
from pathlib import Path

from lab import skip_drawing
from planting import files_that_show, forget, shown
from toy import commit, core_source, git, make_project, use_upstream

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
class WandbConfig:
    key = "zq-0123456789abcdef"
config = WandbConfig()
weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.1)
for step in range(3):
    with torch.profiler.record_function(f"as {os.environ['SLURM_JWT']}"):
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
args = "--wandb-api-key zq-in-a-flag --password=zq-joined --hf-token zq- --login zq-exported"
[env]
WANDB_API_KEY = "zq-in-the-case"
REPORT_TO = "https://me:zq-in-a-url@example.invalid/?X-Amz-Signature=zq-in-a-query"
STORAGE = "AccountName=a;AccountKey=zq-nested"
[arms.baseline]
[arms.candidate]
args = "--refused"
pins = ["engine @ https://me:zq-in-a-pin@example.invalid/engine.whl"]
"""
ENVIRONMENT = {
    "HF_TOKEN": "zq-exported",
    "SLURM_JWT": "zq-of-the-job",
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
    for name in ENVIRONMENT:  # the runs are still the case's on a machine without these
        monkeypatch.delenv(name)
    forget()
    report = investigate(project, Request(world="recorded")).markdown

    assert [stored.run.status for stored in load_runs(project.data / "toy")] == ["ok", "crashed"]
    assert "PermissionError: (redacted) has expired" in report
    assert "zq-" not in "".join(capfd.readouterr())
    for file in filter(Path.is_file, [*project.data.rglob("*"), *tmp_path.glob("report.*")]):
        content = file.read_bytes()
        assert b"zq-" not in (gzip.decompress(content) if file.suffix == ".gz" else content), file


GROWS = """\
import torch, quick_sgd
import megatron.core

weight = torch.nn.Parameter(torch.ones(4))
optimizer = quick_sgd.SGD([weight], lr=0.1)
while True:
    (weight.sum() * megatron.core.workspace()).sum().backward()
    optimizer.step()
"""
TOKEN = "z9Qm4Lx7Vb2Nc8Rt5Yw3Ks6Hd1Pf0Gj"


def core(size):
    lines = f'    hub = "hf_{TOKEN}"\n    return torch.ones({size})\n'
    return {"megatron/core/__init__.py": f"import torch\n\ndef workspace():\n{lines}"}


def test_a_patch_with_a_secret_is_the_users_alone(tmp_path, monkeypatch, capfd, forked_workers):
    repository, _ = use_upstream(monkeypatch, tmp_path)
    good, bad = commit(repository, core(1000)), commit(repository, core(90000))
    arms = f'[arms.baseline]\nmegatron = "{good}"\n[arms.candidate]\nmegatron = "{bad}"\n'
    case = f'script = "train.py"\nquestion = "memory"\nsteps = 3\ngib = 0.5\n{arms}'
    project = make_project(tmp_path / "project", case, GROWS)
    monkeypatch.chdir(project.root)
    archive = project.data / "answer.tar.gz"

    assert main(["explain", "toy", "--world", "cpu", "--json", "--archive", str(archive)]) == 0
    found = json.loads(capfd.readouterr().out)
    patch = Path(found["patch"])
    assert found["confirmed"] and patch.stat().st_mode & 0o777 == 0o600
    git(repository, "apply", patch)
    assert "ones(1000)" in (repository / "megatron/core/__init__.py").read_text()

    assert main(["explain", "toy", "--world", "cpu"]) == 0
    assert main(["bisect", "toy", "--world", "cpu", "--good", good, "--bad", bad]) == 0
    assert main(["keep"]) == 0
    printed = "".join(capfd.readouterr())
    assert printed.count("holds a secret") == 2 and "torch.ones" not in printed
    assert files_that_show([TOKEN], project.data) == []

    # As an earlier release stored it.
    record = Path(found["record"])
    record.write_text(json.dumps(json.loads(record.read_text()) | {"diff": patch.read_text()}))
    record.with_suffix(".patch").write_bytes(patch.read_bytes())
    assert main(["keep"]) == 0
    assert files_that_show([TOKEN], project.data / "toy") == []


def test_a_long_token_in_a_versions_url(tmp_path, monkeypatch, capfd, forked_workers):
    skip_drawing(monkeypatch)
    repository, _ = use_upstream(monkeypatch, tmp_path)
    commit(repository, {"megatron/core/__init__.py": core_source(1)}, tag="fix")
    secrets = [(TOKEN * 17)[:500], TOKEN[::-1]]
    url = f"https://x-access-token:ghs_1_{secrets[0]}@example.invalid/fork.git?k={secrets[1]}"
    redirect = {"COUNT": "1", "KEY_0": f"url.file://{repository}.insteadOf", "VALUE_0": url}
    for name, value in redirect.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    case = 'script = "train.py"\nquestion = "memory"\nsteps = 3\ngib = 0.5\nmegatron = "main"\n'
    project = make_project(tmp_path / "project", f"{case}[arms.baseline]\n[arms.candidate]\n")
    monkeypatch.chdir(project.root)

    check = ["check", "toy", "--world", "cpu", "--purpose", "snapshot", "--markdown"]
    assert main([*check, "--candidate", f"{url}@fix", "--report", "out"]) == 0
    main([*check, "--candidate", f"{url}@no-such-ref"])
    assert main(["keep"]) == 0
    printed = "".join(capfd.readouterr())
    assert "no-such-ref" in printed and shown(secrets, printed) == []
    assert [stored.run.ok for stored in load_runs(project.data / "toy")][:2] == [True, True]
    assert files_that_show(secrets, project.root) == []  # which holds the cache too
