import pytest
from lab import SLOW_SITE, Lab, skip_drawing

from stepdiff.records.errors import InputError
from stepdiff.report.formats.markdown import to_markdown
from stepdiff.report.outline.case import CaseSubject
from stepdiff.report.outline.layout import decision


@pytest.fixture
def lab(tmp_path, monkeypatch):
    skip_drawing(monkeypatch)
    return Lab(tmp_path, story=True)


def answer(findings):
    return to_markdown(decision(CaseSubject(findings, findings.compare(), "report")))


def states(lab, **parameters):
    return [claim.state for claim in lab.findings(**parameters).explanation.claims]


def told(lab, **parameters):
    text = answer(lab.findings(**parameters)) + lab.section("why", **parameters)
    return [word for word in ("STORY", "FIX", "CREDIT") if word in text]


def test_a_story_whose_claims_hold_is_told_with_the_runs_figures(lab):
    lab.slow({"old": 0, "new": 1000, "fixed": 0})
    assert states(lab) == ["holds", "holds"]
    assert told(lab) == ["STORY", "FIX", "CREDIT"]
    assert f"STORY: `{SLOW_SITE}` adds 4.0" in answer(lab.findings())


@pytest.mark.parametrize(("words", "captions"), [("Thanks.", 0), ("{{ runs.step('fixed') }}", 1)])
def test_a_passage_names_a_set_only_for_figures_that_the_leading_runs_lack(lab, words, captions):
    lab.slow({"old": 0, "new": 1000})
    lab.slow({"old": 0, "new": 1000, "fixed": 0}, world="cpu")
    lab.write(
        "explanation.md", f"<!-- claims: it_got_slower -->\nA\n<!-- claims: none -->\n{words}"
    )
    assert lab.section("why").count("From one rank on a CPU") == captions


@pytest.mark.parametrize(
    ("fixed", "state"), [({"fixed": 1000}, "no longer holds"), ({}, "not tested")]
)
def test_a_passage_is_left_out_unless_its_claim_holds(lab, fixed, state):
    lab.slow({"old": 0, "new": 1000, **fixed})
    assert states(lab) == ["holds", state]
    assert told(lab) == ["STORY", "CREDIT"]
    assert state in lab.section("why")


def test_the_same_version_on_both_sides_has_no_difference_and_no_stale_story(lab):
    lab.everything()
    lab.parameters = {"candidate": "1.0"}
    lab.slow({"old": 0, "control": 0, "new": 0}, local=True)
    lab.big({"old": 0, "new": 0}, local=True)
    report = lab.whole(candidate="1.0").partition("## Words in this report")[0]
    assert "**Step time is the same" in report
    assert "Peak memory is the same" in report
    assert "withheld, because these runs contradict it" in report
    for stale in ("STORY", "FIX", "CREDIT", "rebuild_views", "gather_all", "suspect", "confirmed"):
        assert stale not in report


def test_a_side_that_crashed_tests_nothing_and_is_shown_first(lab):
    lab.rounds({"old": 100})
    lab.add("new", "timing", status="out of memory", error="Tried to allocate 2 GiB")
    claim = lab.findings().explanation.claims[0]
    assert (claim.state, claim.why_not_tested) == ("not tested", "release 2.0: out of memory")
    assert told(lab) == []
    assert answer(lab.findings()).startswith("**release 2.0: out of memory**")
    assert "Tried to allocate 2 GiB" in lab.section("runs")


def test_a_regression_that_the_case_does_not_ask_about_is_in_the_answer(lab):
    lab.slow({"old": 0, "new": 0})
    lab.big({"old": 0, "new": 500})
    assert "needs 50.0% more memory" in answer(lab.findings())
    lab.rounds({"old": 100, "new": 100}, world="shared")  # more faithful, and its peaks are equal
    assert "Also, with one rank on one H100: release 2.0 needs 50.0%" in answer(lab.findings())


def test_too_few_rounds_test_nothing(lab):
    lab.rounds({"old": 100, "new": 105}, count=1)
    assert states(lab) == ["not tested", "not tested"]


def test_the_most_faithful_runs_decide_and_this_machine_stands_beside_them(lab):
    lab.slow({"old": 0, "new": 1000})
    lab.slow({"old": 0, "new": 0}, world="cpu", local=True)
    here = "one rank on a CPU of this machine (scaled down)"
    assert f"| holds | one rank on one H100 | {here} |" in lab.whole()
    assert f'{here}, this does not hold: "The new release is slower."' in answer(lab.findings())
    assert f"with {here}: no difference." in answer(lab.findings())


def test_figures_never_come_from_runs_that_contradict_the_passage(lab):
    lab.rounds({"old": 100, "new": 150})  # the claim holds here, but the ledger is missing
    lab.slow({"old": 0, "new": 0}, world="cpu")
    assert states(lab)[0] == "holds"
    assert told(lab) == []


def test_without_a_story_one_is_generated_that_tells_suspect_from_confirmed(tmp_path):
    lab = Lab(tmp_path)
    lab.slow({"old": 0, "new": 1000})
    assert f"`{SLOW_SITE}`" in answer(lab.findings())
    assert "a **suspect**" in lab.section("why")
    lab.slow({"old": 0, "new": 1000, "fixed": 0})
    assert "**confirmed** by fixed" in lab.section("why")


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("claims.py", "def a(runs):\n    return runs.peak('nwe') > 0", "line 2.*no arm 'nwe'"),
        ("claims.py", "def a(runs):\n    runs.peak", "returned None"),
        ("claims.py", "def a(", "SyntaxError"),
        ("explanation.md", "No marker.", "open each passage"),
        ("explanation.md", "<!-- claims: none -->\nText", "needs a claim"),
        ("explanation.md", "<!-- claims: typo -->\nText", "no claim typo; allowed: it_got"),
        ("explanation.md", "<!-- claims: it_got_slower -->\n{{ runs.nope }}", "line 1.*nope"),
        ("explanation.md", "<!-- claims: the_fix_works, it_got_slower -->\n{{ x", "line 1"),
    ],
)
def test_a_mistake_names_its_file(lab, file, text, message):
    lab.rounds({"old": 100, "new": 150})
    lab.write(file, text)
    with pytest.raises(InputError, match=f"{file}.*{message}"):
        lab.section("why")


def test_predictions_are_explained_only_where_there_are_some(lab):
    lab.rounds({"old": 100, "new": 150, "fixed": 100})
    assert "**closes the gap**" in lab.section("interventions")
    assert "predict" not in lab.section("interventions").lower()
    lab.slow({"old": 0, "new": 1000, "fixed": 0})
    assert "The prediction scales" in lab.section("interventions")
