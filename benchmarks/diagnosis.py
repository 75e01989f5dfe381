"""Hides each regression among 150 harmless edits in one commit, and scores `stepdiff explain`.

    python benchmarks/diagnosis.py [NAME ...]

The entries of diagnosis_case/releases.toml are two neighbouring releases, just as they are.
It needs the `cpu` environment, PyPI and Megatron-LM's history. An entry takes up to 15 minutes.
The planted ones also run on a GPU. These are the lists that are scored there:

    WORLD=solo    gradients-kept logits-kept nothing-memory debug-string finite-check nothing-time
    WORLD=shared  gradients-unscaled nothing-accuracy

The plants are in diagnosis_case/plants/, and the fixes from Megatron's history are in
history_case/regressions.toml. Every harmless edit is of a function that runs. An answer is right if
the regression edits every place that it names. The aim is nine in ten, and no confirmed answer that
is wrong, within five minutes, or ten for time. docs/evidence.md says which entries were tuned on.
"""

import ast
import os
import random
import shutil
import subprocess
import time
import tomllib
from collections.abc import Iterator, Sequence
from email import message_from_string
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from results import Score, scores_of

from stepdiff.case import Case, Project, Request
from stepdiff.case.load import load_case
from stepdiff.case.request import EXPLAIN_MINUTES
from stepdiff.measure.sources.lines import lines_run
from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.records.answer import Measure
from stepdiff.search.edits.edits import edits_between
from stepdiff.search.explain import Inquiry, explain_case
from stepdiff.search.trial_runner import TrialRunner

HERE = Path(__file__).resolve().parent
PLANTED, REAL = HERE / "diagnosis_case", HERE / "history_case"
PROJECT, REQUEST = Project(HERE.parent), Request(world=os.environ.get("WORLD", "cpu"))
MINUTES = float(os.environ.get("MINUTES", EXPLAIN_MINUTES))  # a busy machine needs more
HARMLESS = 150


class Entry(NamedTuple):
    on: Measure
    patch: Path | None = None
    fix: str = ""
    parent: str = ""
    args: str = ""
    is_worse: bool = True
    since: str = ""  # the release before, whose changes hide the plant in place of harmless edits
    good: str = ""  # with `bad`, two releases
    bad: str = ""
    sites: Sequence[str] = ()  # that the regression between those releases edits


def main() -> None:
    listed = entries()
    scores = scores_of(__doc__, list(listed), lambda name, work: score(listed[name], work))
    print("| Entry | On | Result | Named | Trials | Minutes |\n|---|---|---|---|--:|--:|")
    for name, one in scores.items():
        named = ", ".join(f"`{site.rpartition('/')[2]}`" for site in one["sites"][:3])
        cells = name, one["on"], one["result"], named, one["trials"], f"{one['seconds'] / 60:.1f}"
        print("|", " | ".join(map(str, cells)), "|")


def entries() -> dict[str, Entry]:
    patches = sorted(PLANTED.glob("plants/*.patch"))
    found = {p.stem: Entry(message_from_string(p.read_text())["Quantity"], p) for p in patches}
    found["gradients-kept-since-0.20.1"] = found["gradients-kept"]._replace(since="0.20.1")
    found |= {f"nothing-{on}": Entry(on, is_worse=False) for on in ("memory", "time", "accuracy")}
    for file in (REAL / "regressions.toml", PLANTED / "releases.toml"):
        found |= {name: Entry(**table) for name, table in tomllib.loads(file.read_text()).items()}
    return found


def score(entry: Entry, work: Path) -> Score:
    case, repository = load_case(REAL if entry.fix else PLANTED), work / "Megatron-LM"
    sides = [
        replace(arm, args=tuple(entry.args.split())) for arm in (case.baseline, case.candidate)
    ]
    case = replace(case, arms={arm.name: arm for arm in sides})
    true_sites = set(entry.sites) or make_history(entry, case, repository, work / "lines")
    arms = {
        arm.name: arm.with_version(MEGATRON, release or f"{repository}@{arm.name}")
        for arm, release in zip(sides, (entry.good, entry.bad), strict=True)
    }
    if entry.since and entry.patch:
        a, b = (
            sides[0].with_version(MEGATRON, entry.since),
            replace(sides[1], patches=(entry.patch,)),
        )
        arms = {a.name: a, b.name: b}
    inquiry, started = Inquiry(on=entry.on, minutes=MINUTES), time.monotonic()
    explained = explain_case(PROJECT, replace(case, arms=arms), inquiry, REQUEST, work / "runs")
    seconds, found = time.monotonic() - started, explained.answer
    if explained.patch and not entry.sites:
        git(repository, "apply", "--check", explained.patch)
    is_right = bool(entry.is_worse and found.sites and set(found.sites) <= true_sites)
    if found.confirmed:
        result = "right, confirmed" if is_right else "WRONG, confirmed"
    elif not found.names_something:
        seen = {True: "worse", False: "no worse", None: "unsure"}[found.worse]
        result = f"{'missed' if entry.is_worse else 'right'}: {seen}, nothing blamed"
    else:
        result = "right, not confirmed" if is_right else "missed: other suspects, not confirmed"
    told = ("on", "verdict", "sites", "differences", "reached", "trials", "notes")
    return {name: getattr(found, name) for name in told} | {
        "result": result,
        "true_sites": sorted(true_sites),
        "closes": found.undone and found.undone.share,
        "added": found.added and found.added.outcome,
        "seconds": round(seconds),
        "hardware": found.hardware.name,
    }


def make_history(entry: Entry, case: Case, repository: Path, data: Path) -> set[str]:
    """Two commits, tagged as the arms are named. Returns the sites that the regression edits."""
    good = case.baseline.with_version(MEGATRON, entry.fix or case.baseline.versions[MEGATRON])
    bad = replace(good, name="bad", patches=(entry.patch,) if entry.patch else (), notes_lines=True)
    if entry.fix:
        bad = bad.with_version(MEGATRON, entry.parent)
    runner = TrialRunner(PROJECT, case, REQUEST, data, "status", good)
    trees = runner.overlay(good).folder, runner.overlay(bad).folder
    true_sites = {str(edit.site) for edit in edits_between(*trees)}
    shutil.rmtree(repository, ignore_errors=True)
    repository.mkdir(parents=True)
    git(repository, "init", "-q")
    for tree, tag in zip(trees, case.arms, strict=True):
        shutil.rmtree(repository / "megatron", ignore_errors=True)
        built = shutil.ignore_patterns("__pycache__", "*.so")
        shutil.copytree(tree / "megatron", repository / "megatron", ignore=built)
        for script in tree.glob("*.py"):
            shutil.copyfile(script, repository / script.name)
        if tree is trees[1] and not entry.since:
            # A failure may come before enough has run. Its plant must then move no line.
            runs_far = replace(bad, name="good", patches=()) if entry.on == "status" else bad
            edit_harmlessly(repository, lines_run(*runner.once([runs_far], "timing")), true_sites)
        git(repository, "add", "-A")
        git(repository, "commit", "-qm", tag)
        git(repository, "tag", tag)
    return true_sites


def edit_harmlessly(tree: Path, ran: dict[str, set[int]], spared: set[str]) -> None:
    """One statement that ran, in each of as many functions, so that coverage clears none."""
    chance = random.Random(0)
    choices = [
        (path, chance.choice(edits))
        for path in sorted(path for path in ran if path.startswith("megatron/"))
        for node in ast.walk(ast.parse((tree / path).read_bytes()))
        if isinstance(node, ast.FunctionDef) and not node.decorator_list
        if f"{path}:{node.name}" not in spared and (edits := list(rewritings(node, ran[path])))
    ]
    for path, (node, code) in sorted(
        chance.sample(choices, HARMLESS), key=lambda c: -c[1][0].lineno
    ):
        lines = (tree / path).read_text().split("\n")
        lines[node.lineno - 1 : node.end_lineno] = [" " * node.col_offset + line for line in code]
        (tree / path).write_text("\n".join(lines))


def rewritings(function: ast.FunctionDef, ran: set[int]) -> Iterator[tuple[ast.stmt, list[str]]]:
    """None of them keeps a value alive for longer."""
    for node in (node for node in function.body if node.lineno in ran):
        if isinstance(node, ast.Return) and node.value:
            yield node, [f"outcome = {ast.unparse(node.value)}", "return outcome"]
        elif isinstance(node, ast.Assign) and len(node.targets) == 1:
            yield node, [f"[({ast.unparse(node.targets[0])})] = [({ast.unparse(node.value)})]"]
        elif isinstance(node, ast.Assert):
            yield node, [f"if not ({ast.unparse(node.test)}):", "    raise AssertionError"]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            yield node, [f"({ast.unparse(node.value)}, None)"]


def git(folder: Path, *words: object) -> str:
    identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
    command = ["git", "-C", str(folder), *identity, *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


if __name__ == "__main__":
    main()
