"""What the released versions stored still opens, whole.

Each archive in released/ is a toy project as that commit's own `run`, `bisect`, `explain` (which
fbf9352 lacks) and `keep` left it. The candidate has a larger workspace in `forward`. The case `toy`
asks about memory, and `timed` about time.
"""

import tarfile
from pathlib import Path

import pytest

from stepdiff.case import Project, parse_request
from stepdiff.workflows.investigate import Investigation

SITE = "megatron/core/__init__.py:forward"


@pytest.mark.parametrize(("commit", "answers"), [("fbf9352", 0), ("dbc7e80", 1)])
def test_a_released_project_gives_its_report(tmp_path, commit, answers):
    with tarfile.open(Path(__file__).with_name("released") / f"{commit}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    investigation = Investigation(Project(tmp_path), parse_request(world="recorded"))
    timed, findings = sorted(investigation.findings, key=lambda one: one.case.name)
    assert SITE in [row.site for row in timed.comparison_of().time.ledger.rows]

    stored = list(tmp_path.glob("data/toy/*/run.json"))
    assert sum(len(runs.runs) for runs in findings.sets) == len(stored) > 0
    comparison = findings.comparison_of()
    assert comparison.time.difference.runs_b == 2
    assert SITE in [row.site for row in comparison.memory.ledger.suspects()]
    [bisection] = findings.bisections
    assert bisection.blamed == SITE
    assert [one.culprit.confirmed for one in findings.culprits] == [True] * answers
    assert SITE in investigation.report().markdown
    assert "memory (ours: peak allocated)" in investigation.section("upstream").markdown
