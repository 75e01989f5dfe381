"""Records small fingerprints of a training's tensors in its first steps. See docs/accuracy.md."""

from pathlib import Path

from stepdiff.probe.fingerprints.modules import ModuleWatcher
from stepdiff.probe.fingerprints.names import Names
from stepdiff.probe.fingerprints.notes import Notes
from stepdiff.probe.fingerprints.updates import UpdateWatcher
from stepdiff.probe.plan import Plan
from stepdiff.probe.steps import Steps


class Fingerprints:
    def __init__(self, plan: Plan, steps: Steps) -> None:
        self.notes, names = Notes(), Names()
        perturbs = plan.purpose == "perturbed"
        ModuleWatcher(self.notes, names, lambda: steps.count + 1, perturbs).install()
        UpdateWatcher(self.notes, names, lambda: steps.count).install()
        if perturbs:
            plan.note("every module's output and gradient moved in its last bit")

    def save(self, folder: Path, rank: int) -> None:
        self.notes.save(folder / f"fingerprints.rank{rank}.json.gz")
