"""The direction of imports that docs/architecture.md draws."""

import ast
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "stepdiff"
SHARED = {"records", "megatron_facts"}
ANALYSIS = {*SHARED, "case", "read", "analyze", "report"}
MAY_IMPORT = {
    "probe": set(),
    "records": set(),
    "megatron_facts": {"records"},
    "case": SHARED,
    "measure": {*SHARED, "case"},
    "read": {*SHARED, "case"},
    "analyze": {*SHARED, "case", "read"},
    "report": ANALYSIS,
    "search": {*SHARED, "case", "read", "analyze", "measure"},
    "workflows": {*ANALYSIS, "measure", "search"},
    "cli": {*ANALYSIS, "measure", "search", "workflows"},
}
# What the runner asks of the probe, and the files in which the probe answers.
CONTRACT = {("measure", f"stepdiff.probe.{name}") for name in ("plan", "usage", "outputs.scratch")}
CONTRACT.add(("search", "stepdiff.workflows.measure"))  # trials are made as a case's own runs are


def imports(part):
    """Each file with each name that it imports, also inside functions."""
    for file in sorted((PACKAGE / part).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((file.name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file}: a relative import"
                names = [f"stepdiff.{alias.name}" for alias in node.names]
                modules = names if node.module == "stepdiff" else [node.module]
                yield from ((file.name, module) for module in modules)


def test_every_part_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == MAY_IMPORT.keys()


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_imports_only_from_its_left(part):
    own = [(file, name) for file, name in imports(part) if name.startswith("stepdiff.")]
    allowed = {part, *MAY_IMPORT[part]}
    wrong = [
        (file, name)
        for file, name in own
        if name.split(".")[1] not in allowed and (part, name) not in CONTRACT
    ]
    assert own and not wrong


def test_the_probe_needs_only_torch():
    packages = {name.partition(".")[0] for _, name in imports("probe")}
    assert packages - sys.stdlib_module_names == {"stepdiff", "torch"}


@pytest.mark.parametrize("part", sorted(ANALYSIS))
def test_analysis_needs_no_training_software(part):
    packages = {name.partition(".")[0] for _, name in imports(part)}
    assert not packages & {"torch", "megatron", "transformer_engine", "psutil"}
