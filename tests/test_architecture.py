"""The direction of imports that docs/architecture.md draws."""

import ast
import functools
import graphlib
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


def module_of(file):
    return ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(
        ".__init__"
    )


MODULES = {module_of(file): file for file in sorted(PACKAGE.rglob("*.py"))}


@functools.cache
def imported_by(module):
    """List the modules that it imports, also inside functions and for types alone."""
    found = []
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module}: a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            found += [name if name in MODULES else node.module for name in names]
    return found


def imports(part):
    """List each module of a part with each module that it imports."""
    own = [module for module in MODULES if module.split(".")[1:2] == [part]]
    return [(module, name) for module in own for name in imported_by(module)]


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


def test_no_modules_import_each_other():
    graph = {module: set(imported_by(module)) & MODULES.keys() for module in MODULES}
    graphlib.TopologicalSorter(graph).prepare()  # its error names a cycle


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_a_part_has_at_most_a_dozen_loose_files(part):
    loose = [file.name for file in (PACKAGE / part).glob("*.py") if file.name != "__init__.py"]
    assert len(loose) <= 12


def test_the_probe_needs_only_torch():
    packages = {name.partition(".")[0] for _, name in imports("probe")}
    assert packages - sys.stdlib_module_names == {"stepdiff", "torch"}


@pytest.mark.parametrize("part", sorted(ANALYSIS))
def test_analysis_needs_no_training_software(part):
    packages = {name.partition(".")[0] for _, name in imports(part)}
    assert not packages & {"torch", "megatron", "transformer_engine", "psutil"}
