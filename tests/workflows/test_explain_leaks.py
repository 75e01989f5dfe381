"""On a GPU, a leak that is too slow for a snapshot's three steps is looked for in whole runs."""

import pytest
from lab import Lab

from stepdiff.records.run import Rank, load_runs
from stepdiff.search.gauges import LeakGauge

HELD = 10**9


class Versions:
    """Makes runs that hold `gains[arm]` more bytes after each step, until step `until`."""

    def __init__(self, lab, gains, until):
        self.lab, self.gains, self.until, self.purposes = lab, gains, until, set()

    def together(self, arms, purpose):
        self.purposes.add(purpose)
        return [self.run(arm.name.removesuffix("-lines"), purpose) for arm in arms]

    def run(self, name, purpose):
        steps = 3 if purpose == "snapshot" else 16
        held = [HELD + self.gains[name] * min(step, self.until) for step in range(steps)]
        rank = Rank(0, 0, [], held[-1], held[-1], held[-1], held[-1], allocated_by_step=held)
        folder = self.lab.add(name, purpose, per_rank=[rank], steps=steps)
        return next(stored for stored in load_runs(folder.parent) if stored.folder == folder)


@pytest.mark.parametrize(
    ("old", "new", "until", "runs_whole", "is_worse"),
    [
        (0, 10**6, 16, True, True),
        (0, 10**6, 4, True, False),
        (0, 512, 16, True, False),
        (10**6, 10**6, 16, False, False),
        (0, 0, 16, False, False),
    ],
    ids=["slow", "a cache that fills", "a scalar", "both leak", "steady"],
)
def test_whole_runs_decide_a_slow_leak(tmp_path, old, new, until, runs_whole, is_worse):
    lab = Lab(tmp_path, "memory")
    case, versions = lab.findings().case, Versions(lab, {"old": old, "new": new}, until)
    gauge = LeakGauge(versions, case.baseline, case.candidate)
    gauge.check()
    assert ("timing" in versions.purposes, gauge.worse) == (runs_whole, is_worse)
