"""Plays scripts under the guard of outputs, each in a fork of one process that has imported torch.

Its argument is a folder. Each folder in that has `scene.py`, and gets a `result.json`.
"""

import json
import os
import runpy
import sys
import traceback
from pathlib import Path

import torch.distributed.checkpoint  # noqa: F401

from stepdiff.probe import outputs
from stepdiff.probe.outputs.scratch import read_notes
from stepdiff.probe.plan import Plan


def play(scene, run):
    os.chdir(scene / "work")
    sys.path.insert(0, str(scene))
    outputs.install(Plan(str(run), "none", "real", ranks=1, steps=3))
    try:
        runpy.run_path(str(scene / "scene.py"))
    except BaseException:
        (scene / "error.txt").write_text(traceback.format_exc())
    os._exit(0)


for scene in Path(sys.argv[1]).iterdir():
    (run := scene / "run").mkdir()
    if not os.fork():
        play(scene, run)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    warnings, refusal = read_notes(run)
    error = (scene / "error.txt").read_text() if (scene / "error.txt").exists() else ""
    result = {"status": status, "error": error, "warnings": warnings, "refusal": refusal}
    (scene / "result.json").write_text(json.dumps(result))
