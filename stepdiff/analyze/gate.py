"""One verdict for an upgrade: does B start, is it as small and fast, does it compute the same?"""

import math
from collections.abc import Iterator

from msgspec import Struct

from stepdiff.analyze.caveats import nan_steps, unlike_work
from stepdiff.analyze.comparison import Comparison
from stepdiff.analyze.series import may_show
from stepdiff.analyze.side import Side


class Gate(Struct, frozen=True):
    limit: float | None  # 0.05 allows B 5% more than A. None leaves time and memory out.
    failures: list[str]
    failed: list[str]  # the questions that they come from, as `explain --on` names them
    undecided: list[str]  # why B, though it did not fail, was not shown to pass
    judged: list[str]  # the questions that both sides have figures for


def gate(comparison: Comparison, limit: float | None, same_numbers: bool) -> Gate:
    costs = [] if limit is None else [comparison.time, comparison.memory]
    asked = [comparison.status, *costs, *[comparison.accuracy] * same_numbers]
    most = math.inf if limit is None else limit
    by_question = {question.name: list(question.gate_failures(most)) for question in asked}
    # The numbers may come from other runs than the rest, such as those with real ranks.
    accuracy = comparison.accuracy
    nans_in_a = _has_nans(comparison.a) or _has_nans(accuracy.a)
    nans_in_b = _has_nans(comparison.b) or _has_nans(accuracy.b)
    if nans_in_b and not nans_in_a:  # no other seed explains that, so it need not be asked for
        by_question.setdefault(accuracy.name, []).append(f"only {comparison.b.name} has NaN losses")
    failures = [failure for some in by_question.values() for failure in some]

    def doubts() -> Iterator[str]:
        for question in asked:
            yield from question.gate_doubts(most)
        if same_numbers and not comparison.accuracy.difference:
            yield "the sides have no numbers to compare"
        elif same_numbers and comparison.accuracy.direction == "unsure":
            yield "the numbers differ, and may or may not be within rounding"
        if nans_in_b:
            yield "both sides have NaN losses"
        if not comparison.a.is_arm:  # a case's arms differ as its author meant them to
            yield from (
                f"the {words} differs" for words, _, _ in unlike_work(comparison.a, comparison.b)
            )

    judged = [question.name for question in asked if question.can_be_judged]
    failed = [name for name, some in by_question.items() if some]
    return Gate(limit, failures, failed, [] if failures else list(dict.fromkeys(doubts())), judged)


def _has_nans(side: Side) -> bool:
    """A run with fake peers has no valid loss, and so no NaN that counts."""
    return any(nan_steps(series) for series in side.series if may_show(series.run, "accuracy"))
