import re
from html.parser import HTMLParser
from pathlib import Path

import pytest
from lab import Lab, recording, skip_drawing

from stepdiff.case import find_project, parse_request
from stepdiff.records.errors import InputError
from stepdiff.report.comparison import comparison_report
from stepdiff.report.page import html_body
from stepdiff.report.publish import Document, publish
from stepdiff.workflows.compare import compare
from stepdiff.workflows.investigate import Investigation, investigate

QUOTES = """
[upstream]
url = "https://example.invalid/1"
quotes = [{ figure = "median_ms", baseline = 200.0, candidate = 250.0 }]
"""
HOSTILE = "<script>x()</script> <img src=//e.invalid> [a](//e.invalid) ![b](c) | $x^{$ {{ 7*7 }} `"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    skip_drawing(monkeypatch)


def row(markdown, first_cell):
    line = next(line for line in markdown.splitlines() if line.startswith(f"| {first_cell} |"))
    return line[2:-2].split(" | ")[1:]


def test_the_recorded_report_is_the_committed_one():
    project = find_project(Path(__file__).parent)
    report = Investigation(project, parse_request(world="recorded")).report()
    remedy = "If the change is meant, run `make report WORLD=recorded` and commit the result."
    assert report.markdown == (project.root / "report.md").read_text(encoding="utf-8"), remedy
    assert [name for name in report.files if not (project.root / name).is_file()] == []


def test_the_figures_of_a_planted_regression(tmp_path):
    report = Lab(tmp_path, more_toml=QUOTES).everything().report()
    text = report.markdown
    planted = 100 * (recording(1000).step_ms / recording().step_ms - 1)
    stated = re.search(r"\*\*release 2.0 takes (\S+)% longer for a step than release 1.0", text)
    assert float(stated[1]) == pytest.approx(planted, abs=0.5)
    assert row(text, "release 1.0, again")[-1] == "same"
    assert row(text, "`shard.py:rebuild_views`")[2:] == ["0", "4", "**confirmed**"]
    assert row(text, "`shard.py:gather_all`")[-2] == "+524,288,000"
    assert row(text, "median step")[:2] == ["200.0 to 250.0 ms", "+25.0%"]
    assert "| fixed | release 2.0 | 0 | 0 | 0 | bit-identical |" in text
    assert "| release 2.0 | plain | 2.0e-04 |" in text
    assert "Setting `far`, which needs `far_away`. It needs a `special` network." in text
    assert sorted(re.findall(r"\]\((figures/\S+?)\)", text)) == sorted(report.files)


def test_a_fix_that_beats_the_baseline_is_given_no_share_of_the_gap(tmp_path):
    lab = Lab(tmp_path)
    lab.rounds({"old": 100, "new": 110, "fixed": 70, "rival": 105})
    lines = lab.section("interventions").splitlines()
    results = {line.split(" | ")[0]: line.split(" | ")[-1] for line in lines if " | " in line}
    assert results["| fixed"] == "**closes the gap, and ends below the baseline** |"
    assert re.fullmatch(r"closes [45]\d% of the gap \|", results["| rival"])


def test_the_controls_change_stands_beside_each_phase(tmp_path):
    lab = Lab(tmp_path)
    lab.slow({"old": 0, "control": 250, "new": 1000})
    *_, change, control = (float(cell.split()[0]) for cell in row(lab.report().markdown, "forward"))
    assert (change, control) == pytest.approx((4, 1), abs=0.3)  # in four layers


def test_memory_is_the_worst_ranks_beside_rank_0s(tmp_path):
    lab = Lab(tmp_path)
    lab.rounds({"old": 10, "new": 20}, world="node", ranks_ms=[10, 10, 10, 14])
    assert row(lab.section("memory"), "release 2.0")[1::3] == ["2.750 GiB", "3"]
    assert row(lab.section("memory"), "release 2.0")[5] == "2.000 GiB"
    assert "**Rank 3 on node 1 is a straggler**" in lab.section("ranks")


def test_invalid_figures_never_appear(tmp_path):
    lab = Lab(tmp_path, more_toml=QUOTES)
    lab.rounds({"old": 7777, "new": 9999}, world="shared")
    lab.rounds({"old": 5555, "new": 6666}, world="node", ranks=1)
    lab.timing("new", 100, drift=0.5, round=1)  # solo, whose loss means nothing
    lab.timing("plain", 100, round=1)
    text = lab.report().markdown
    assert "**Not measured**: no runs that are valid for time" in text
    assert not re.search(r"\d,\d{3}\.\d|5\.0e-01|### Step time", text)


@pytest.mark.parametrize("question", ["time", "memory"])
def test_without_a_gpu_there_are_only_ratios(tmp_path, question):
    lab = Lab(tmp_path, question, QUOTES, story=True)
    lab.slow({"old": 0, "new": 1000, "fixed": 0}, world="cpu")
    lab.big({"old": 0, "new": 500, "fixed": 0}, world="cpu")
    report = lab.report()
    assert "50.0% more memory" in report.markdown
    absolute = re.findall(r"[\d.,]+ (?:ms|[KMG]i?B|bytes)\b|\d,\d{3},\d{3}", report.markdown)
    assert absolute == ["250.0 ms"]  # which is quoted
    assert not [name for name in report.files if "gpu" in name]


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.names, self.targets, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.names.add(tag)
        self.targets += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data.replace("\u200b", "")


def test_hostile_text_stays_text(tmp_path, monkeypatch):
    monkeypatch.undo()  # matplotlib must survive it too
    lab = Lab(tmp_path, story=True)
    toml = (lab.folder / "case.toml").read_text()
    for harmless in ("The toy got worse", "release {version}", "It needs a `special` network."):
        toml = toml.replace(harmless, HOSTILE)
    lab.write("case.toml", toml)
    site = f"mini/a.py:{HOSTILE}"
    lab.slow({"old": 0, "new": 1000}, site, stand_ins=[HOSTILE], command=["```\n" + HOSTILE])
    lab.big({"old": 0, "new": 500}, site)
    lab.add("rival", "timing", status=HOSTILE, error=f"\n\n</details>\n# {HOSTILE}", gpu=HOSTILE)
    report = lab.report()
    page = Tags(html_body(report.markdown, report.files))
    assert "script" not in page.names
    assert all(target.startswith(("data:image/png", "figures/", "#")) for target in page.targets)
    assert sum(target.startswith("data:") for target in page.targets) == len(report.files) - 2
    assert page.text.count(HOSTILE) > 20
    assert f"STORY: {site} adds" in page.text


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_failed_rendering_leaves_the_previous_report_whole(tmp_path):
    lab, out = Lab(tmp_path), tmp_path / "out"
    lab.rounds({"old": 100, "new": 150})
    investigate(lab.project, parse_request(world="recorded"), out)
    before = everything_in(out)
    lab.slow({"old": 0, "new": 1000})
    next(lab.project.data.rglob("trace.*")).write_text('{"traceEvents": [{"ph"')
    with pytest.raises(InputError, match=r"trace\.rank0"):
        investigate(lab.project, parse_request(world="recorded"), out)
    assert everything_in(out) == before


@pytest.mark.parametrize(("operation", "calls"), [("write_bytes", 4), ("replace", 8)])
def test_a_failure_at_any_write_leaves_the_previous_report_whole(
    tmp_path, monkeypatch, operation, calls
):
    publish(Document("# Old", {"figures/old.png": b"1"}), tmp_path)
    before, real = everything_in(tmp_path), getattr(Path, operation)
    for good_calls in range(calls):
        left = iter(range(good_calls))

        def failing(path, argument, left=left):
            if next(left, None) is None:
                raise OSError(28, "No space left on device")
            return real(path, argument)

        monkeypatch.setattr(Path, operation, failing)
        with pytest.raises(InputError, match="No space left"):
            publish(Document("# New", {"figures/new.png": b"2"}), tmp_path)
        assert everything_in(tmp_path) == before


def test_stale_figures_go_and_other_peoples_files_stay(tmp_path):
    publish(Document("# Old", {"figures/old.png": b"1"}), tmp_path)
    (tmp_path / "figures/mine.png").write_bytes(b"3")
    publish(Document("# New", {"figures/new.png": b"2"}), tmp_path)
    assert sorted(path.name for path in tmp_path.glob("figures/*.png")) == ["mine.png", "new.png"]


def test_two_folders_get_the_same_ledgers(tmp_path):
    lab = Lab(tmp_path)
    lab.slow({"old": 0})
    lab.big({"old": 0})
    lab.slow({"new": 1000}, local=True)
    lab.big({"new": 500}, local=True)
    report = comparison_report(compare(lab.project.data / "toy", lab.project.local / "toy"))
    assert row(report.markdown, "`shard.py:rebuild_views`")[2:4] == ["0", "4"]
    assert row(report.markdown, "`shard.py:gather_all`")[-2:] == ["+524,288,000", "suspect"]
    assert str(tmp_path) not in report.markdown
