"""Asks where the numbers first differ in real faults from Megatron-LM's history, and measures what
the asking costs. Prints Markdown, and exits with 1 if an answer is wrong or a target is missed.

    python benchmarks/accuracy.py

It needs the `cpu` environment, PyPI and Megatron-LM's repository. To see one fault's report, run
`stepdiff check wrong-buffer --world cpu` in accuracy_project/.

The phase to expect of each fault was written down before it ran. A cost is the median of three
rounds against a plain run, without start-up and step 1.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from stepdiff.case import Project, Request, load_case
from stepdiff.probe.fingerprints.recording import DETAILED_STEPS
from stepdiff.workflows.measure import Selection, plan_case, run_jobs

HERE = Path(__file__).resolve().parent
SHIPPED, FAULTS = Project(HERE.parent), Project(HERE / "accuracy_project")
# From what each fix edits: the phase of the fault, or None where there is no fault.
EXPECTED = {
    "doubled-gradients": "reduction",
    "doubled-gradients-ddp": "reduction",
    "wrong-buffer": "reduction",
    "stale-weights": "update",
    "sigmoid-in-fp32": None,
    "fsdp-against-ddp": None,
}
COSTS = ("latency", "memory")  # the baseline of each shipped case, in its setting `cpu`
KINDS = ("timing", "fingerprints", "perturbed")
REPEATS, MOST_TIMES, MOST_MB = 3, 3, 5
Line = tuple[bool, list[object]]  # whether it is as it should be, and its cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*EXPECTED, *COSTS], help="default: all")
    parser.add_argument("--work", type=Path, help="keep the runs here, and use them again")
    arguments = parser.parse_args()
    names = arguments.only or [*EXPECTED, *COSTS]
    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        found = table(
            ["case", "should be", "verdict", "first", "relative", "floor", "loss", "grad norm"],
            [answer(name, work) for name in names if name in EXPECTED],
        )
        cheap = table(
            ["case", "run", f"steps 2 to {DETAILED_STEPS}", "all steps", "MB a rank"],
            [line for name in names if name in COSTS for line in costs(name, work)],
        )
    sys.exit(not (found and cheap))


def answer(name: str, work: Path) -> Line:
    command = [sys.executable, "-m", "stepdiff", "check", name, "--world", "cpu", "--json"]
    printed = subprocess.check_output(
        [*command, "--data", work],
        cwd=FAULTS.root,
        env=os.environ | {"STEPDIFF_CACHE": str(SHIPPED.cache)},
    )
    said, phase = json.loads(printed)["accuracy"] or defaultdict(lambda: None), EXPECTED[name]
    first = said["first_difference"] or said["bits_first_differ"] or defaultdict(lambda: None)
    if phase:
        is_right = (said["verdict"], first["phase"], first["step"]) == ("differs", phase, 1)
    else:
        is_right = said["verdict"] in ("identical", "rounding")
    place = first["phase"] and "{phase} of `{module}`, step {step}".format(**first)
    figures = [first["relative"], first.get("floor")]
    figures += [said["max_loss_deviation"], said["max_grad_norm_deviation"]]
    shown = ["" if figure is None else f"{figure:.3g}" for figure in figures]
    return is_right, [name, phase or "no fault", said["verdict"], place or "", *shown]


def costs(name: str, work: Path) -> Iterator[Line]:
    """One process at a time, each against the plain run of its own round. The first steps'
    fingerprints are written in the step after them, so that is among all steps."""
    case = load_case(SHIPPED.cases / name)
    ratios, sizes = defaultdict(list), defaultdict(list)
    selection = Selection(("cpu",), (case.baseline.name,), KINDS)
    (jobs,) = plan_case(SHIPPED, case, Request(world="cpu"), selection)
    for repeat in range(REPEATS):
        steps = {}
        for job in jobs:
            (stored,) = run_jobs([[job]], replace(case, rounds=1), work / f"cost-{repeat}", False)
            if not stored.run.ok:
                sys.exit(f"{stored.folder}: {stored.run.status}. {stored.run.error}")
            steps[job.purpose] = stored.run.per_rank[0].step_ms
            files = stored.recordings("fingerprints").values()
            sizes[job.purpose] += [file.stat().st_size / 1e6 for file in files]
        for kind in KINDS[1:]:
            spans = (slice(DETAILED_STEPS - 1), slice(None))
            ratios[kind].append([sum(steps[kind][s]) / sum(steps["timing"][s]) for s in spans])
    for kind, rounds in ratios.items():
        first, every = zip(*rounds, strict=True)
        cells = (f"{median(x):.1f}x ({min(x):.1f} to {max(x):.1f})" for x in (first, every))
        is_cheap = median(every) <= MOST_TIMES and max(sizes[kind]) < MOST_MB
        yield is_cheap, [name, kind, *cells, f"{max(sizes[kind]):.2f}"]


def table(header: list[str], lines: list[Line]) -> bool:
    rows = [[*cells, "" if is_right else "**missed**"] for is_right, cells in lines]
    for row in [[*header, ""], ["---"] * (len(header) + 1), *rows] if rows else []:
        print("|", " | ".join(map(str, row)), "|")
    print()
    return all(is_right for is_right, _ in lines)


if __name__ == "__main__":
    main()
