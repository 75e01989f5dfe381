from unittest.mock import Mock

import pytest

from stepdiff.probe.hooks import steps


@pytest.mark.parametrize(
    ("order", "count", "ends_with"),
    [
        ("aaaa", 4, "aaa"),
        ("ababab", 3, "bb"),
        ("waaaa", 4, "aaa"),  # w is a warm-up, used once
        ("wababab", 3, "bb"),
        ("wwabababab", 5, "wbbb"),
    ],
)
def test_steps_are_counted_by_the_optimizers_that_go_on(monkeypatch, order, count, ends_with):
    hooks = []
    monkeypatch.setattr(steps, "optimizer_calls", lambda: Mock(before=hooks, after=hooks))
    ended = []
    seen = steps.Steps(lambda step: None, lambda step: ended.append(name))
    for name in order:
        for hook in hooks:
            hook(name)  # stands for the optimizer
    assert (seen.count, "".join(ended), len(seen.durations_ms)) == (count, ends_with, count - 1)
    assert seen.optimizers == [name for name in "ab" if name in order]
