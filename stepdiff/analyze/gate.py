"""One verdict for an upgrade: does B start, is it as small and fast, does it compute the same?"""

import math
from collections.abc import Iterator

from msgspec import Struct

from stepdiff.analyze.caveats import nan_steps, unlike_work
from stepdiff.analyze.comparison import Comparison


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
    failures = [failure for some in by_question.values() for failure in some]

    def doubts() -> Iterator[str]:
        for question in asked:
            yield from question.gate_doubts(most)
        if same_numbers and not comparison.accuracy.difference:
            yield "the sides have no numbers to compare"
        elif same_numbers and comparison.accuracy.direction == "unsure":
            yield "the numbers differ, and may or may not be within rounding"
        has_nans = [any(map(nan_steps, side.series)) for side in (comparison.a, comparison.b)]
        if has_nans == [False, True]:  # which no other seed explains
            yield f"only {comparison.b.name} has NaN losses"
        if not comparison.a.is_arm:  # a case's arms differ as its author meant them to
            yield from (
                f"the {words} differs" for words, _, _ in unlike_work(comparison.a, comparison.b)
            )

    judged = [question.name for question in asked if question.difference]
    failed = [name for name, some in by_question.items() if some]
    return Gate(limit, failures, failed, [] if failures else list(dict.fromkeys(doubts())), judged)
