"""Simulates rounds that go on until there is a verdict, and counts the wrong ones. Prints Markdown.

    python benchmarks/false_alarms.py

It asks the product's own rule, and takes about 15 minutes.
"""

import sys
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stepdiff.analyze.sequential import FEWEST_ROUNDS, RISK
from stepdiff.analyze.time.difference import paired_difference

SERIES, MOST_ROUNDS, STEPS = 2000, 40, 19

Luck = np.random.Generator


class Machine(NamedTuple):
    name: str
    offsets: Callable[[Luck, tuple[int, int]], np.ndarray]  # each process's own, as a logarithm
    stalls: float = 0.0  # the share of steps that take three times as long


MACHINES = (
    Machine("quiet: processes differ by 2%", lambda luck, size: luck.normal(0, 0.02, size)),
    Machine("noisy: by 10%", lambda luck, size: luck.normal(0, 0.1, size)),
    Machine("heavy tails", lambda luck, size: 0.03 * luck.standard_t(3, size)),
    Machine("2%, and one step in 20 stalls", lambda luck, size: luck.normal(0, 0.02, size), 0.05),
)


def series(machine: Machine, luck: Luck, slower_by: float, open_ended: bool) -> tuple[str, int]:
    shape = (2, MOST_ROUNDS, STEPS)
    steps = 100 * np.exp(machine.offsets(luck, shape[:2])[..., None] + luck.normal(0, 0.02, shape))
    a, b = steps * np.where(luck.random(shape) < machine.stalls, 3, 1)
    for rounds in range(FEWEST_ROUNDS, MOST_ROUNDS + 1):
        found = paired_difference(list(a[:rounds]), list(b[:rounds] * (1 + slower_by)), open_ended)
        if found.verdict != "unsure":
            break
    return found.verdict, rounds


def main() -> int:
    print("| machine | false alarms | with plain 95% intervals | +5% found | in rounds, median |")
    print("|---|--:|--:|--:|--:|")
    worst = 0.0
    for seed, machine in enumerate(MACHINES, start=100):
        luck, alarms = np.random.default_rng(seed), []
        for open_ended in (True, False):
            ends = Counter(series(machine, luck, 0, open_ended)[0] for _ in range(SERIES))
            alarms.append((ends["slower"] + ends["faster"]) / SERIES)
        planted = [series(machine, luck, 0.05, True) for _ in range(SERIES // 4)]
        found = np.mean([verdict == "slower" for verdict, _ in planted])
        rounds = np.median([rounds for _, rounds in planted])
        print(f"| {machine.name} | {alarms[0]:.1%} | {alarms[1]:.1%} | {found:.0%} | {rounds:g} |")
        worst = max(worst, alarms[0])
    return int(worst > RISK)


if __name__ == "__main__":
    sys.exit(main())
