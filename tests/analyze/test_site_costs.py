"""A verdict for each function, and for the slow steps."""

import random

import pytest
from traces import Recording

from stepdiff.analyze.time.blame import blame
from stepdiff.analyze.time.difference import paired_difference, welch_difference
from stepdiff.analyze.time.ledger import time_ledger
from stepdiff.analyze.units import Scale
from stepdiff.read.trace import read_trace
from stepdiff.records.recordings.trace import GARBAGE

USUAL = {f"net.py:part{number}": 400 + 40 * number for number in range(20)}  # 15.6 ms in all


@pytest.fixture
def profile(tmp_path):
    """Each process has a speed of its own, and so has each function in it, and each step."""

    def record(work=USUAL, seed=0, slowdown=1.0, also=lambda run, step: None, steps=3):
        luck, run = random.Random(seed), Recording(slowdown=slowdown)
        own = {site: us * luck.gauss(1, 0.02) for site, us in work.items()}
        for step in range(steps):
            with run.step(), run.call("train.py:step"):
                for site, us in own.items():
                    with run.call(site):
                        run.work(us * luck.gauss(1, 0.02))
                also(run, step)
        return [read_trace(run.write(tmp_path / "trace.json"))]

    return record


def calling(site, us):
    def also(run, step):
        with run.call(site):
            run.work(us)

    return also


def said(ledger, direction, interval):
    return " ".join(blame(ledger, direction, interval, Scale("ms")))


@pytest.mark.parametrize("clock_ms", [14.0, 16.4, 19.0])
def test_a_dearer_function_is_named_whatever_the_clock_and_the_machine_did(profile, clock_ms):
    dearer = USUAL | {"net.py:part7": USUAL["net.py:part7"] + 800}
    ledger = time_ledger(profile(), profile(dearer, seed=1, slowdown=1.2), 15.6, clock_ms)
    (row,) = ledger.suspects()
    assert (row.site, row.cost_ms) == ("net.py:part7", pytest.approx(0.8, abs=0.08))
    assert 0 < row.interval_ms[0] < row.delta < row.interval_ms[1]
    assert said(ledger, "unsure", (-0.2, 0.3)).startswith("But net.py:part7 clearly takes 0.")
    assert "disagree" in said(ledger, "none", (-0.01, 0.01))
    assert "disagree" not in said(ledger, "unsure", (-0.2, 0.3)) + said(ledger, "up", (0.1, 0.2))


def test_two_processes_of_one_code_blame_nothing(profile):
    pairs = [(profile(seed=seed), profile(seed=seed + 50, slowdown=1.1)) for seed in range(20)]
    assert not [row for a, b in pairs for row in time_ledger(a, b, 15.6, 17).suspects()]


@pytest.mark.parametrize(("stalled_steps", "is_named"), [({0, 2}, False), ({0, 1, 2}, True)])
def test_unchanged_calls_must_be_dearer_in_every_step(profile, stalled_steps, is_named):
    def stalled(run, step):
        calling("net.py:small", 100 + 4000 * (step in stalled_steps))(run, step)

    a, b = profile(also=calling("net.py:small", 100)), profile(seed=1, also=stalled)
    assert bool(time_ledger(a, b, 15.7, 15.7).suspects()) == is_named
    assert bool(time_ledger(b, a, 15.7, 15.7).suspects(-1)) == is_named


def test_one_step_gives_no_interval(profile):
    ledger = time_ledger(profile(steps=1), profile(steps=1))
    assert {row.interval_ms for row in ledger.rows} == {None}


def test_what_got_faster_is_named(profile):
    before, after = profile(also=calling("net.py:check", 3000)), profile(seed=1)
    for direction in ("down", None):
        assert "faster most is net.py:check" in said(time_ledger(before, after), direction, None)


@pytest.mark.parametrize("direction", ["down", "unsure", None])
def test_what_got_faster_does_not_hide_what_got_dearer(profile, direction):
    dearer = USUAL | {"net.py:part7": USUAL["net.py:part7"] + 800}
    before, after = profile(also=calling("net.py:check", 3000)), profile(dearer, seed=1)
    assert "In return, net.py:part7 takes 0." in said(time_ledger(before, after), direction, None)


@pytest.mark.parametrize(
    "heirs",
    [
        {"net.py:attention": 5000},
        {"layers/other.py:attend": 5000},
        {"net.py:scores": 3000, "net.py:values": 2000},
    ],
    ids=["renamed", "moved", "split"],
)
def test_work_under_another_name_is_not_new(profile, heirs):
    a = profile(USUAL | {"net.py:attend": 5000})
    ledger = time_ledger(a, profile(USUAL | heirs | {"net.py:part0": 1300}, seed=1))
    assert ledger.rows[0].site == "net.py:part0"
    assert (ledger.suspects(), ledger.suspects(-1)) == (ledger.rows[:1], [])
    assert sum(row.delta for row in ledger.rows) == pytest.approx(ledger.gap)
    assert {row.site for row in ledger.rows if row.formerly == ("net.py:attend",)} == heirs.keys()


def test_work_that_a_function_hands_to_a_new_helper_is_not_new(profile):
    def handing_on(run, step):
        with run.call("net.py:attend"):
            run.work(1000)
            calling("net.py:scores", 4000)(run, step)

    a, b = profile(also=calling("net.py:attend", 5000)), profile(seed=1, also=handing_on)
    for ledger in (time_ledger(a, b), time_ledger(b, a)):
        assert ledger.suspects() + ledger.suspects(-1) == []


def test_a_function_that_was_renamed_and_slowed_answers_for_the_slowing(profile):
    a, b = profile(USUAL | {"net.py:attend": 3000}), profile(USUAL | {"net.py:heed": 6000}, seed=1)
    (row,) = time_ledger(a, b).suspects()
    assert (row.site, row.cost_ms) == ("net.py:heed", pytest.approx(3, abs=0.3))


def test_in_a_rewrite_only_a_large_function_of_one_name_has_moved(profile):
    old, new = ({f"v{v}.py:job{v}_{n}": 20 + 5 * n for n in range(60)} for v in (1, 2))
    a = profile(USUAL | old | {"v1.py:attend": 3000})
    ledger = time_ledger(a, profile(USUAL | new | {"v2.py:attend": 3000}, seed=1))
    moved = {row.site: row.formerly for row in ledger.rows if row.formerly}
    assert moved == {"v2.py:attend": ("v1.py:attend",)}


def test_collections_that_start_anywhere_blame_no_function(profile):
    def collecting(us):
        def also(run, step):
            with run.call(f"net.py:part{step}"), run.span("cpu_op", GARBAGE):
                run.work(us * (step % 5 == 0) + 10)

        return also

    a, b = (profile(seed=us, also=collecting(us), steps=20) for us in (1000, 30_000))
    assert [row.site for row in time_ledger(a, b, by_mean=True).suspects()] == [GARBAGE]


def runs(ms, count=5, seed=0):
    luck = random.Random(seed)
    return [[ms(run, step) * luck.gauss(1, 0.003) for step in range(40)] for run in range(count)]


@pytest.mark.parametrize("difference", [paired_difference, welch_difference])
@pytest.mark.parametrize(
    ("ms", "count", "verdict", "decided_by"),
    [
        (lambda run, step: 400 if step % 10 == 9 else 100, 5, "slower", "mean"),
        (lambda run, step: 400 if step % 10 == 9 else 100, 1, "slower", "mean"),
        (lambda run, step: 200 if step % 5 < 2 else 100, 5, "slower", "mean"),
        (lambda run, step: 400 if step % 10 == 9 else 95, 5, "slower", "mean"),
        (lambda run, step: 110, 5, "slower", "median"),
        (lambda run, step: 9000 if (run, step) == (0, 20) else 100, 5, "same", "median"),
        (lambda run, step: 9000 if step == 20 else 100, 1, "unsure", "median"),
        (lambda run, step: 9000 if step < 2 else 100, 5, "same", "median"),
        (lambda run, step: 100 + 900 * run**3 * (step == 20), 3, "unsure", "mean"),
    ],
)
def test_slow_steps_decide_if_they_recur(difference, ms, count, verdict, decided_by):
    a, b = runs(lambda run, step: 100, count), runs(ms, count, seed=1)
    found, back = difference(a, b), difference(b, a)
    assert (found.verdict, found.decided_by) == (verdict, decided_by)
    assert back.verdict == {"slower": "faster"}.get(verdict, verdict)
    assert found.mean_b_ms == pytest.approx(sum(map(sum, b)) / 40 / count)
