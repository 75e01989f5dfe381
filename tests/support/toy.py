"""A toy Megatron, as a git repository or a wheel, and a project that trains with it."""

import subprocess
import zipfile
from pathlib import Path

from stepdiff.case import Project

TRAIN = """\
import os, subprocess, sys, time
import torch, quick_sgd
import megatron.core

weight = torch.nn.Parameter(torch.ones(4))
optimizer = quick_sgd.SGD([weight], lr=0.1)
print("answer", megatron.core.ANSWER, "from", megatron.core.__file__, sys.argv[1:])
print("token", os.environ.get("HF_TOKEN"))
for step in range(1000):
    print("step", step, "at", time.time())
    if step == 1 and "--crash" in sys.argv:
        raise RuntimeError("planted failure")
    if step == 1 and "--oom" in sys.argv:
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    if step == 1 and "--die" in sys.argv:
        os.kill(os.getpid(), 9)
    if step == 1 and os.path.exists("hang") and "--may-hang" in sys.argv:
        sleeper = [sys.executable, "-c", "import time; time.sleep(600)"]
        child = subprocess.Popen(sleeper, start_new_session=True)
        with open("pids.part", "w") as pids:
            print(os.getppid(), os.getpid(), child.pid, file=pids)
        os.rename("pids.part", "pids")
        time.sleep(600)
    weight.square().sum().backward()
    optimizer.step()
"""


def git(repository, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", repository, *identity, *args]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def core_source(answer, version="0.0"):
    return f'__version__ = "{version}"\nANSWER = {answer}\n'


def commit(repository, files, tag=None):
    """Makes the repository if need be, and returns the new commit."""
    if not repository.exists():
        repository.mkdir(parents=True)
        git(repository, "init", "-q", "-b", "main")
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text)
    git(repository, "add", "-A")
    git(repository, "commit", "-q", "--allow-empty", "-m", "change")
    if tag:
        git(repository, "tag", tag)
    return git(repository, "rev-parse", "HEAD")


def publish_wheel(index, version, files, name="megatron-core", requires=()):
    """Adds a release to a package index in a folder."""
    stem = f"{name.replace('-', '_')}-{version}"
    folder = Path(index) / name
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)
        info = f"{stem}.dist-info"
        needs = "".join(f"Requires-Dist: {need}\n" for need in requires)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")
    links = [f'<a href="{file.name}">{file.name}</a>' for file in sorted(folder.glob("*.whl"))]
    (folder / "index.html").write_text("\n".join(links))


def use_upstream(monkeypatch, folder):
    """Points stepdiff at a repository and an index under `folder`, and returns the two paths."""
    repository, index = folder / "Megatron-LM", folder / "index"
    monkeypatch.setenv("STEPDIFF_MEGATRON_MIRROR", str(repository))
    monkeypatch.setenv("UV_DEFAULT_INDEX", index.as_uri())
    monkeypatch.setenv("UV_NO_CACHE", "1")
    monkeypatch.delenv("STEPDIFF_CACHE", raising=False)
    return repository, index


def make_project(root, case_toml, script=TRAIN, name="toy"):
    folder = root / "cases" / name
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "case.toml").write_text(case_toml)
    (folder / "train.py").write_text(script)
    return Project(root)


def answer_patch(old, new):
    return (
        "Change the answer\n\n"
        "--- a/megatron/core/__init__.py\n+++ b/megatron/core/__init__.py\n"
        f'@@ -1,2 +1,2 @@\n __version__ = "0.0"\n-ANSWER = {old}\n+ANSWER = {new}\n'
    )


def show_gpus(monkeypatch, folder, count):
    """Puts an nvidia-smi on the PATH that lists this many devices."""
    folder.mkdir(exist_ok=True)
    listing = "echo 'NVIDIA H100 80GB HBM3, 81559, 580.1'\n" * count
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{listing}")
    (folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
