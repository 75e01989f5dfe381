"""A report is never stale, half written or lost."""

from pathlib import Path

import pytest
from lab import Lab, skip_drawing

import stepdiff
from stepdiff.records.errors import InputError
from stepdiff.report.blocks import Figure, Heading
from stepdiff.report.document import Document
from stepdiff.report.publish import EARLIER, publish
from stepdiff.report.text import link


def document(*subjects, figure="answer", pixels=b"1"):
    figures = [Figure(f"{name}-{figure}", "", "", lambda: pixels) for name in subjects]
    return Document([Heading(1, " and ".join(subjects)), *figures], subjects=subjects)


def everything_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def figures_in(folder):
    return sorted(path.stem for path in folder.glob("figures/*.png"))


def test_the_page_carries_the_patches_that_it_links_to(tmp_path):
    (patch := tmp_path / "a.patch").write_text("a diff")
    publish(Document([Heading(1, link("fix", "a.patch"))], linked={"a.patch": patch}), tmp_path)
    assert 'base64,YSBkaWZm" download="a.patch"' in (tmp_path / "report.html").read_text("utf-8")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    lab = Lab(tmp_path)
    lab.rounds({"old": 100, "new": 150})
    stepdiff.investigate(tmp_path, world="recorded", output=tmp_path / "out")
    return lab


def test_the_report_links_to_the_projects_further_pages(lab, tmp_path):
    assert "See also" not in (tmp_path / "out/report.md").read_text()
    (page := lab.project.pages / "main/report.md").parent.mkdir(parents=True)
    page.write_text("# Along main\n\nNo jump.")
    stepdiff.investigate(tmp_path, world="recorded", output=tmp_path / "out")
    assert "[Along main](../pages/main/report.md)" in (tmp_path / "out/report.md").read_text()


def test_a_failed_rendering_leaves_the_previous_report_whole(lab, tmp_path):
    before = everything_in(tmp_path / "out")
    lab.slow({"old": 0, "new": 1000})
    next(lab.project.data.rglob("trace.*")).write_text('{"traceEvents": [{"ph"')
    with pytest.raises(InputError, match=r"trace\.rank0"):
        stepdiff.investigate(tmp_path, world="recorded", output=tmp_path / "out")
    assert everything_in(tmp_path / "out") == before


def test_a_report_with_no_matching_run_is_refused(lab, tmp_path):
    before = everything_in(tmp_path / "out")
    with pytest.raises(InputError, match="no stored run is of toy with these versions"):
        stepdiff.investigate(tmp_path, world="recorded", version="9.9", output=tmp_path / "out")
    assert everything_in(tmp_path / "out") == before


@pytest.mark.parametrize(("operation", "calls"), [("write_bytes", 4), ("replace", 8)])
def test_a_failure_at_any_write_leaves_the_previous_report_whole(
    tmp_path, monkeypatch, operation, calls
):
    publish(document("toy", figure="old"), tmp_path)
    before, real = everything_in(tmp_path), getattr(Path, operation)
    for good_calls in range(calls):
        left = iter(range(good_calls))

        def failing(path, argument, left=left):
            if next(left, None) is None:
                raise OSError(28, "No space left on device")
            return real(path, argument)

        monkeypatch.setattr(Path, operation, failing)
        with pytest.raises(InputError, match="No space left"):
            publish(document("toy", figure="new"), tmp_path)
        assert everything_in(tmp_path) == before


def test_only_the_stale_figures_of_the_same_case_go(tmp_path):
    publish(document("toy", "toy-2", figure="old"), tmp_path)
    (tmp_path / "figures/toy-mine.png").write_bytes(b"3")
    publish(document("compare"), tmp_path)
    publish(document("toy", figure="new"), tmp_path)
    assert figures_in(tmp_path) == ["compare-answer", "toy-2-old", "toy-mine", "toy-new"]


def test_what_is_replaced_is_kept_with_its_figures(tmp_path):
    publish(document("one", "two"), tmp_path)
    first = (tmp_path / "report.md").read_text()
    assert "before" not in publish(document("one", "two"), tmp_path)
    told = publish(document("one", pixels=b"2"), tmp_path)
    [kept] = (tmp_path / EARLIER).iterdir()
    assert told.endswith(f"the one before is in {kept}")
    assert (kept / "report.md").read_text() == first
    assert [path.read_bytes() for path in kept.glob("figures/*.png")] == [b"1", b"1"]
