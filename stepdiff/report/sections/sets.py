"""Which sets of runs a section shows: the most faithful in full, and others folded beneath."""

from collections.abc import Callable, Collection, Iterable

from stepdiff.analyze.evidence import Evidence
from stepdiff.report.blocks import Block, Blocks, Fold
from stepdiff.report.labels import place


def each_set(
    sets: list[Evidence],
    write: Callable[[Evidence], Iterable[Block]],
    variants_in: Callable[[Evidence], Collection[object]] = lambda _: (),
) -> Blocks:
    """Write the first set of runs, and fold away those of this machine and those that add news.

    A set adds news if `variants_in` gives an arm, a setting or a verdict that no earlier set had.
    """
    seen: set[object] = set()
    for runs in sets:
        variants = set(variants_in(runs))
        if runs is sets[0]:
            yield from write(runs)
        elif variants - seen or runs.set.origin == "this machine":
            yield Fold(f"The same with {place(runs.set)}", list(write(runs)))
        seen |= variants
