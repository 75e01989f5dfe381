import time

import pytest
from ranks import on_ranks

from stepdiff.analyze.time.ledger import calls_by_site, time_ledger
from stepdiff.probe.plan import Plan
from stepdiff.read.trace import read_trace

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*Profiler clears events")


def slow_hook(gradient):
    time.sleep(0.05)


def profiled(folder, steps, hook=None):
    from stepdiff.probe.timing.profile import ProfileRecorder

    recorder = ProfileRecorder(Plan(str(folder), "none", "fake", 1, steps, "profile"))
    recorder.start()
    model = torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters())
    if hook:
        model.weight.register_hook(hook)
    ends = iter(range(1, steps + 1))

    def ended(*_):
        if (step := next(ends)) > 1:
            recorder.step_ended(step)
        if step == steps:
            recorder.save(folder, rank=3)

    optimizer.register_step_post_hook(ended)
    for _ in range(steps):
        model(torch.ones(4)).sum().backward()
        optimizer.step()
    assert [path.name for path in folder.iterdir()] == ["trace.rank3.json.gz"]
    return read_trace(folder / "trace.rank3.json.gz")


def test_a_real_profile_has_three_steps_its_call_costs_and_the_planted_hook(tmp_path):
    a, b = profiled(tmp_path, 5), profiled(tmp_path, 7, slow_hook)
    assert (a.steps, b.steps, b.counted_steps) == (3, 3, 3)
    assert a.call_costs is not None
    new = {site: n for site, n in calls_by_site([b]).items() if site not in calls_by_site([a])}
    assert [(site.split(":")[1], n) for site, n in new.items()] == [("slow_hook", 1)]
    assert new.keys() <= {row.site for row in time_ledger([a], [b]).rows}


def test_too_few_steps_are_refused_before_the_script_starts(tmp_path):
    with pytest.raises(ValueError, match="at least 3 steps"):
        profiled(tmp_path, 2)


def test_a_wait_for_a_core_between_two_steps_is_not_taken_off_them(tmp_path, monkeypatch):
    from stepdiff.probe.timing import profile

    waited_ns = 0

    def preempted_before_the_marker(name):
        nonlocal waited_ns
        waited_ns += 10**12
        return torch.profiler.record_function(name)

    monkeypatch.setattr(profile, "record_function", preempted_before_the_marker)
    monkeypatch.setattr(profile, "_preempted_ns", lambda: waited_ns)
    assert profiled(tmp_path, 5, slow_hook).step_us >= 50_000


def test_no_profiled_step_waits_for_another_ranks_profiler_to_start():
    marked, started = zip(
        *on_ranks("late_profiler:first_marker_and_profiler_started", 2), strict=True
    )
    assert min(marked) > max(started)
