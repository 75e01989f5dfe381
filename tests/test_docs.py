"""The manual's links lead somewhere, and every key and flag is described."""

import argparse
import importlib
import json
import re
from pathlib import Path
from urllib.parse import unquote

import pytest
from markdown_it import MarkdownIt
from toy import answer_patch, make_project

import stepdiff
from stepdiff.case import load_case, schema
from stepdiff.case.model import Quote, Upstream
from stepdiff.cli import COMMANDS
from stepdiff.report.exploration import Exploration
from stepdiff.report.text import anchor

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
NOTEBOOKS = [ROOT / "run_all.ipynb", *sorted(ROOT.glob("notebooks/*.ipynb"))]
TOP_PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "report.md")]
PAGES = [*TOP_PAGES, *sorted(DOCS.glob("*.md")), *ROOT.glob("pages/*/report.md"), *NOTEBOOKS]


def tokens(page):
    text = page.read_text()
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "\n\n".join("".join(cell["source"]) for cell in cells)
    return MarkdownIt("commonmark").enable("table").parse(text)


def relative_links(page):
    inline = [child for token in tokens(page) for child in token.children or []]
    targets = [child.attrGet("href") or child.attrGet("src") for child in inline]
    return [unquote(target) for target in targets if target and "://" not in target]


def anchors(page):
    found = tokens(page)
    headings = [found[at + 1] for at, token in enumerate(found) if token.type == "heading_open"]
    return {anchor("".join(child.content for child in heading.children)) for heading in headings}


def resolves(link, page):
    path, _, place = link.partition("#")
    target = (page.parent / path).resolve() if path else page
    return target.exists() and (not place or target.suffix != ".md" or place in anchors(target))


def names_under(page, heading):
    """The words in code spans, from the heading to the next of its level or above."""
    level = len(heading.partition(" ")[0])
    text = (DOCS / page).read_text().split(f"\n{heading}\n")[1]
    section = re.sub(r"(?s)```.*?```", "", re.split(f"\n#{{1,{level}}} ", text)[0])
    return set(re.findall(r"[\w-]+", " ".join(re.findall("`([^`]+)`", section))))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    assert [link for link in relative_links(page) if not resolves(link, page)] == []


def test_the_readme_links_to_every_page():
    linked = {link.partition("#")[0] for link in relative_links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in DOCS.glob("*.md")} <= linked


def test_the_code_names_only_pages_that_exist():
    files = [*ROOT.glob("stepdiff/**/*.py"), *ROOT.glob("benchmarks/*.py")]
    named = {name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    ("page", "heading", "shapes"),
    [
        ("cases.md", "## The workload", [schema.CaseTable]),
        ("cases.md", "## Arms", [schema.ArmTable]),
        ("cases.md", "## Settings", [schema.SettingTable]),
        ("cases.md", "## Sweeps", [schema.SweepTable]),
        ("cases.md", "## The upstream report", [Upstream, Quote]),
    ],
)
def test_every_key_is_described(page, heading, shapes):
    keys = {key for shape in shapes for key in shape.__struct_encode_fields__}
    if schema.CaseTable in shapes:  # these have sections of their own
        keys -= {"arms", "settings", "sweeps", "model", "upstream"}
    assert keys - names_under(page, heading) == set()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_flag_is_described(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"stepdiff.cli.commands.{command}").add_arguments(parser)
    assert [action.dest for action in parser._actions if not action.help] == []
    assert command in names_under("reference.md", "## Commands")


def test_the_public_names_are_described():
    assert set(stepdiff.__all__) <= names_under("reference.md", "## Python API")


def test_the_frames_are_described():
    public = {name for name in vars(Exploration) if not name.startswith("_")}
    assert public <= names_under("report.md", "## Two arms as frames")


@pytest.mark.parametrize(
    ("in_readme", "in_report"),
    [
        (r"peaks (\S+%) above 0.14", r"needs (\S+%) more memory at its peak"),
        (r"is within (\S+%) of 0.14", r"and 0.16.0 is at \+(\S+%),"),
        (r"mostly fixed, at (\S+%)", r"0.21.0 is at \+(\S+%) against"),
        (r"step time by (\S+%)", r"shorten v2's step by \*\*(\S+%)"),
        (r"to (\S+%) below v1", r"v2's step is (\S+%) shorter than v1's"),
        (r"it is (\S+%) slower than v1", r"its step takes (\S+%) more time"),
        (r"than v1 here (\(.*?\))", r"- \*\*\S+ (\(95%.*?\))\*\* with"),
        (r"costs (\S+%) in step time", r"price in step time\*\* is \+(\S+%)"),
        (r"on an (\w+), 0.16 peaks", r"%\*\* with one rank on one (\w+)"),
        (r"on an (\w+), \[ten patches", r"\)\*\* with one rank on one (\w+)"),
    ],
)
def test_the_readmes_figures_are_the_reports(in_readme, in_report):
    readme, report = ((ROOT / name).read_text() for name in ("README.md", "report.md"))
    assert re.search(in_readme, readme)[1] == re.search(in_report, report)[1]


def test_the_committed_report_is_short():
    report = (ROOT / "report.md").read_text()
    assert len(report.encode()) <= 40_000
    assert len(re.sub(r"(?s)<details>.*?</details>", "", report).split()) <= 2500


def test_the_examples_make_a_case(tmp_path):
    text = "\n".join(token.content for token in tokens(DOCS / "cases.md") if token.info == "toml")
    folder = make_project(tmp_path, text.replace("/srv/lab", ".")).cases / "toy"
    (folder / "patches").mkdir()
    (folder / "patches/fix.patch").write_text(answer_patch(1, 2))
    case = load_case(folder)
    assert case.arms["fixed"].title == "0.21.0 with the fix"
    assert (case.settings["small"].ranks, case.settings["small"].scale) == (8, "reduced")
