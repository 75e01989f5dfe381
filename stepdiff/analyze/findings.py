"""All that the stored runs say about one case, as it was requested."""

from collections.abc import Callable, Collection
from functools import cached_property

from stepdiff.analyze.evidence import Evidence
from stepdiff.analyze.explanation import Explanation, check_explanation
from stepdiff.analyze.readings import attempt
from stepdiff.analyze.run_sets import sort_into_sets
from stepdiff.case import Arm, Case, Project, Request, Setting, current_runs
from stepdiff.case.model import FULL
from stepdiff.records.bisection import load_bisections
from stepdiff.records.run import load_runs


class Findings:
    def __init__(self, project: Project, case: Case, request: Request) -> None:
        self.case = case
        self.request = request
        recorded = load_runs(project.data / case.name)
        self.bisections = load_bisections(project.data / case.name)
        local = []
        if request.world != "recorded":
            local = load_runs(project.local / case.name)
            own = load_bisections(project.local / case.name)
            self.bisections += [found for found in own if found not in self.bisections]
        current = current_runs(recorded, case), current_runs(local, case)
        self.other_runs = len(recorded) + len(local) - sum(map(len, current))
        self.sets = sort_into_sets(case, *current)
        self.evidence = [Evidence(case, runs) for runs in self.sets if runs.has_all_ranks(case)]

    @cached_property
    def explanation(self) -> Explanation:
        return check_explanation(self.case.folder, self.evidence)

    @property
    def arms(self) -> list[Arm]:
        """Without the points of sweeps."""
        return [arm for arm in self.case.arms.values() if not arm.sweep]

    def having(self, figure: Callable[[Evidence], object]) -> list[Evidence]:
        """The sets that can give this figure, the most faithful first."""
        return [runs for runs in self.evidence if attempt(figure, runs) is not None]

    def answering(self, question: str = "") -> list[Evidence]:
        """The sets that compare the candidate with the baseline. The first leads."""
        if (question or self.case.question) == "time":
            return self.having(lambda runs: (runs.ms, runs.time_change(runs.candidate)))
        return self.having(lambda runs: runs.peak_change(runs.candidate))

    @property
    def settings_not_run(self) -> list[Setting]:
        run = {runs.setting for runs in self.sets if runs.setting != FULL}
        run |= {runs.set.setting for runs in self.evidence}
        return [setting for name, setting in self.case.settings.items() if name not in run]

    @property
    def arms_not_run(self) -> list[Arm]:
        run = {stored.run.arm for runs in self.evidence for stored in runs.set.runs}
        return [arm for arm in self.case.arms.values() if arm.name not in run]

    @property
    def arms_lacking(self) -> dict[str, list[str]]:
        """For each setting that was run, the arms that it names and has no run of."""
        run = {(stored.run.setting, stored.run.arm) for runs in self.sets for stored in runs.runs}
        lacking = {
            name: [arm for arm in self.case.settings[name].arms or () if (name, arm) not in run]
            for name in dict.fromkeys(runs.set.setting for runs in self.evidence)
        }
        return {name: arms for name, arms in lacking.items() if arms}


def worth_showing(
    sets: list[Evidence], variants_in: Callable[[Evidence], Collection[str]] = lambda _: ()
) -> list[Evidence]:
    """The first, this machine's, and any with an arm, setting or verdict that those before lack."""
    chosen: list[Evidence] = []
    seen: set[str] = set()
    for runs in sets:
        variants = set(variants_in(runs))
        if not chosen or variants - seen or runs.set.origin == "this machine":
            chosen.append(runs)
            seen |= variants
    return chosen


def time_verdict_of(runs: Evidence) -> list[str]:
    """As a variant for `worth_showing`; the brackets keep it apart from an arm's name."""
    verdict = runs.time_change(runs.candidate).verdict
    return [] if verdict == "unsure" else [f"({verdict})"]
