"""Records small fingerprints of a training's tensors. See docs/method.md.

The first steps are recorded module by module. After them only the model's input and output are,
and the weights, reduced gradients and buffers of the last step.
"""

import atexit
import functools
import os
from collections.abc import Callable
from pathlib import Path

from stepdiff.probe.fingerprints.modules import ModuleWatcher
from stepdiff.probe.fingerprints.names import Names
from stepdiff.probe.fingerprints.recording import DETAILED_STEPS, Recording
from stepdiff.probe.fingerprints.updates import UpdateWatcher
from stepdiff.probe.hooks.steps import Steps
from stepdiff.probe.plan import Plan


def install(plan: Plan) -> Callable[[], None]:
    """Start recording, and return the function that ends it and writes the file."""
    recording, names = Recording(plan.steps), Names()
    path = Path(plan.folder) / f"fingerprints.rank{os.environ.get('RANK', 0)}.json.gz"

    @functools.cache
    def finish() -> None:
        updates.take_last_state()
        recording.save(path)

    def updating(step: int) -> None:
        recording.begin_step(step)  # if the script has no modules
        if not recording.is_open:
            finish()
        elif step == DETAILED_STEPS + 1:  # a run that is killed later still shows its first steps
            recording.save(path)

    steps = Steps(updating, ended=lambda step: None)
    perturbs = plan.purpose == "perturbed"
    ModuleWatcher(recording, names, lambda: steps.count + 1, perturbs).install()
    updates = UpdateWatcher(recording, names)
    updates.install()
    atexit.register(finish)  # a script that exits or fails sooner
    if perturbs:
        plan.note("every module's output and gradient, moved in its last bit")
    return finish
