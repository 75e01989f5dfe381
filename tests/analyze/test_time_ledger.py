import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from traces import LAYERS, Recording, busy, training

from stepdiff.analyze.ledger import REMAINDER
from stepdiff.analyze.time.ledger import calls_by_site, time_ledger, time_side
from stepdiff.read.trace import read_trace
from stepdiff.records.recordings.trace import STAND_INS
from stepdiff.report.sections.ledgers.figures import folded

PLANTED = "mini/extras.py:planted"
# The length of a usual kernel, for a step that the host, both, or the GPU paces.
PACES = {"host": 100, "both": 380, "gpu": 1500}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "trace.json"
    return lambda run: read_trace(run.write(path))


@pytest.fixture(scope="module")
def ledger(read):
    def ledger(a, b, cost_us=0.6, **both):
        sides = [both | a, both | b]
        traces = [[read(training(cost_us=cost_us, **side))] for side in sides]
        return time_ledger(*traces, *(training(**side).step_ms for side in sides))

    return ledger


def row_of(ledger, site):
    return next(row for row in ledger.rows if row.site == site)


def assert_blamed(ledger, site, least_share=0.85):
    assert ledger.gap_ms > 0.3
    assert ledger.rows[0].site == site
    assert [row.site for row in ledger.suspects()] == [site]
    assert least_share < ledger.rows[0].delta_ms / ledger.gap_ms < 1.2


def synchronise(run):
    with run.call(PLANTED):
        run.operator("aten::norm", "norm", 5)
        run.sync()


@pytest.mark.parametrize("pace", PACES)
def test_tells_what_sets_the_pace(read, pace):
    run = training(kernel_us=PACES[pace])
    side = time_side([read(run)], run.step_ms)
    assert side.pace == pace
    assert side.gpu.compute_ms == pytest.approx(25 * PACES[pace] / 1000)
    assert side.gpu.busy_ms + side.gpu.idle_ms == pytest.approx(run.step_ms)


@pytest.mark.parametrize("pace", PACES)
@pytest.mark.parametrize(("place", "phase"), [("in_layer", "forward"), ("in_hook", "backward")])
def test_finds_host_work_on_either_thread(ledger, pace, place, phase):
    found = ledger({}, {place: busy(PLANTED, 6000)}, kernel_us=PACES[pace])
    assert_blamed(found, PLANTED)
    assert (found.rows[0].calls_a, found.rows[0].calls_b % LAYERS) == (0, 0)
    assert max(found.phases, key=lambda row: row.delta_ms).phase == phase


@pytest.mark.parametrize("pace", PACES)
def test_finds_slower_kernels_and_names_them(ledger, pace):
    found = ledger({}, {"mlp_kernel_us": 2000}, kernel_us=PACES[pace])
    assert_blamed(found, "mini/model.py:mlp")
    assert found.rows[0].kernels == ("gemm_backward", "gemm")


@pytest.mark.parametrize("kernel_us", [200, 380, 1500])
def test_finds_a_new_synchronisation(ledger, kernel_us):
    assert_blamed(ledger({}, {"in_hook": synchronise}, kernel_us=kernel_us), PLANTED, 0.8)


def test_a_harmless_synchronisation_does_not_take_the_kernels_blame(ledger):
    found = ledger({}, {"in_layer": synchronise, "mlp_kernel_us": 4000}, kernel_us=1500)
    assert found.rows[0].site == "mini/model.py:mlp"


def test_the_gpu_still_paces_a_step_that_the_profiler_leaves_to_the_host(ledger):
    found = ledger({}, {"mlp_kernel_us": 1100}, cost_us=2000, kernel_us=1500)
    assert found.b.inflation > 2
    assert found.b.pace == "gpu"
    assert_blamed(found, "mini/model.py:mlp")


def test_many_cheap_calls_do_not_outrank_the_real_cause(ledger):
    def both(run):
        busy(PLANTED, 1000)(run)
        with run.call("mini/extras.py:chatty"):
            for _ in range(2000):
                with run.builtin("append of list"):
                    pass

    found = ledger({}, {"in_layer": both})
    assert found.b.inflation > 1.2
    assert found.rows[0].site == PLANTED
    assert found.rows[0].delta_ms == pytest.approx(LAYERS * 1.0, rel=0.03)
    assert found.b.corrected_ms == pytest.approx(found.b.step_ms, rel=0.02)


def test_callees_count_once_even_through_recursion(ledger):
    def outer(run):
        with run.call("mini/extras.py:outer"), run.call("mini/extras.py:outer"):
            busy(PLANTED, 1000)(run)

    row = row_of(ledger({}, {"in_layer": outer}), "mini/extras.py:outer")
    assert (row.delta_ms, row.with_callees_ms) == pytest.approx((0, 4), abs=0.02)
    assert row.calls_b == 2 * LAYERS


def test_stand_in_collectives_have_a_row_and_are_no_suspect(ledger):
    found = ledger({}, {"in_hook": busy("stepdiff/probe/fake_peers.py:allreduce", 500)})
    assert found.rows[0].site == STAND_INS
    assert (found.a.stand_ins_ms, found.b.stand_ins_ms) == pytest.approx((0, 4), abs=0.02)
    assert not found.suspects()


@pytest.mark.parametrize("pace", PACES)
def test_a_slower_machine_is_nobodys_fault(ledger, pace):
    found = ledger({}, {"slowdown": 1.6}, kernel_us=PACES[pace])
    assert found.gap_ms > 0
    assert not found.suspects()


def test_a_control_that_differs_as_much_marks_the_row_as_noise(read):
    a, b, restless = ([read(training(in_layer=busy(PLANTED, us)))] for us in (300, 600, 520))
    assert not row_of(time_ledger(a, b, control=a), PLANTED).noise
    assert row_of(time_ledger(a, b, control=restless), PLANTED).noise


def test_without_step_times_the_gap_is_the_profiles(read):
    a, b = training(cost_us=5), training(cost_us=5, in_layer=busy(PLANTED, 1000))
    found = time_ledger([read(a)], [read(b)])
    assert found.gap_ms == pytest.approx(b.step_ms - a.step_ms)
    assert found.a.inflation is None
    assert "gap is the profile's" in found.warnings[0]


def without_stacks(run):
    run.events = [event for event in run.events if event["cat"] != "python_function"]
    return run


def test_without_stacks_the_rows_are_operators(read):
    def sort(run):
        with run.span("cpu_op", "aten::sort"):
            run.work(1000)

    a, b = without_stacks(training()), without_stacks(training(in_hook=sort))
    found = time_ledger([read(a)], [read(b)], a.step_ms, b.step_ms)
    assert_blamed(found, "(aten::sort)")
    assert "no Python stacks" in found.warnings[0]


def test_with_stacks_on_one_side_the_rows_are_phases(read):
    a, b = without_stacks(training()), training(in_hook=busy(PLANTED, 2000))
    found = time_ledger([read(a)], [read(b)], a.step_ms, b.step_ms)
    assert found.rows[0].site == "(backward)"
    assert "rows are phases" in found.warnings[0]


def test_ranks_are_averaged(read):
    a = [read(training(rank=rank)) for rank in range(3)]
    b = [read(training(rank=rank, in_layer=busy(PLANTED, 900 + 100 * rank))) for rank in range(3)]
    first = time_ledger(a, b).rows[0]
    assert (first.site, first.calls_b) == (PLANTED, LAYERS)
    assert first.delta_ms == pytest.approx(LAYERS * 1.0, rel=0.01)


def test_a_straggler_is_blamed_and_not_the_collective_that_waits_for_it(read):
    def rank(number, late_us, wait_us):
        run = Recording(rank=number)
        with run.step(), run.call("mini/loop.py:train_step"):
            busy(PLANTED, 100 + late_us)(run)
            run.operator("aten::mm", "gemm", 9000)
            with run.call("mini/shard.py:reduce"):
                run.operator("c10d::allreduce_", "ncclDevKernel_AllReduce", 1000 + wait_us)
            run.sync()
        return read(run)

    a = [rank(number, 0, 0) for number in range(4)]
    b = [rank(number, *((5000, 0) if number == 2 else (0, 5000))) for number in range(4)]
    found = time_ledger(a, b)
    assert_blamed(found, PLANTED)
    assert "Rank 2" in found.warnings[-1]


def test_calls_are_exact_whatever_the_times(read):
    a, b = read(training()), read(training(slowdown=1.7, in_hook=busy(PLANTED, 1), steps=2))
    assert calls_by_site([b]) == calls_by_site([a]) | {PLANTED: 2 * LAYERS}
    before, after = time_side([a]), time_side([b])
    assert after.calls - before.calls == after.site_calls - before.site_calls == 2 * LAYERS
    assert after.operator_calls == before.operator_calls == 4 * LAYERS + 2


def test_folded_stacks_keep_a_hostile_name_in_one_frame(read):
    run = training(in_hook=busy("mini/x.py:a;b\nc 9", 500))
    text = folded(time_ledger([read(run)], [read(run)], 20, 20).stacks[0])
    lines = [line.rsplit(" ", 1) for line in text.splitlines()]
    assert sum(int(us) for _, us in lines) == pytest.approx(20_000, abs=20)
    assert any(
        stack.startswith("backward;") and stack.endswith(";mini/x.py:a,b c 9") for stack, _ in lines
    )


trainings = st.fixed_dictionaries(
    {
        "kernel_us": st.integers(10, 2000),
        "mlp_kernel_us": st.integers(10, 2000),
        "slowdown": st.floats(0.5, 2),
        "cost_us": st.floats(0, 50),
        "in_hook": st.sampled_from([None, synchronise, busy(PLANTED, 700)]),
        "steps": st.integers(1, 3),
    }
)
step_times = st.one_of(st.just(()), st.tuples(st.floats(1, 200), st.floats(1, 200)))
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


@seeded
@given(trainings, trainings, step_times)
def test_rows_and_phases_add_up_and_a_swap_flips_the_signs(read, first, second, step_ms):
    a, b = [read(training(**first))], [read(training(**second))]
    forth, back = time_ledger(a, b, *step_ms), time_ledger(b, a, *step_ms[::-1])
    for rows in (forth.rows, forth.largest(2)):
        assert sum(row.delta for row in rows) == pytest.approx(forth.gap_ms, abs=1e-9)
    assert sum(row.delta_ms for row in forth.phases) == pytest.approx(forth.gap_ms, abs=1e-9)
    assert [row.site for row in forth.rows].count(REMAINDER) == 1
    deltas = [row.delta_ms for row in forth.rows]
    assert deltas == sorted(deltas, reverse=True)
    moved = {site for row in forth.rows if row.formerly for site in (row.site, *row.formerly)}
    flipped = {row.site: -row.delta_ms for row in back.rows if row.site not in moved}
    deltas = {row.site: row.delta_ms for row in forth.rows if row.site not in moved}
    assert deltas == pytest.approx(flipped, abs=1e-9)


@seeded
@given(
    trainings,
    st.integers(1, 5000),
    st.sampled_from(["/opt/conda/lib/python3.11/site-packages/", "C:\\env\\Lib\\site-packages\\"]),
)
def test_moved_lines_and_install_paths_change_nothing(read, options, shift, prefix):
    assert read(training(**options, shift=shift, prefix=prefix)) == read(training(**options))
