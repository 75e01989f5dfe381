"""Records small fingerprints of a training's tensors in its first steps. See docs/accuracy.md."""

import atexit
import functools
import os
from pathlib import Path

from stepdiff.probe.fingerprints.modules import ModuleWatcher
from stepdiff.probe.fingerprints.names import Names
from stepdiff.probe.fingerprints.notes import Notes
from stepdiff.probe.fingerprints.updates import UpdateWatcher
from stepdiff.probe.hooks.steps import Steps
from stepdiff.probe.plan import Plan


def install(plan: Plan) -> None:
    """The run then goes on to its last step, so that its log shows what comes later."""
    notes, names = Notes(plan.steps), Names()
    path = Path(plan.folder) / f"fingerprints.rank{os.environ.get('RANK', 0)}.json.gz"
    save = functools.cache(lambda: notes.save(path))

    def updating(step: int) -> None:
        notes.begin_step(step)  # if the script has no modules
        if not notes.is_open:
            save()

    steps = Steps(updating, ended=lambda step: None)
    perturbs = plan.purpose == "perturbed"
    ModuleWatcher(notes, names, lambda: steps.count + 1, perturbs).install()
    UpdateWatcher(notes, names).install()
    atexit.register(save)  # a script that ends or fails sooner
    if perturbs:
        plan.note("every module's output and gradient, moved in its last bit")
