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
    """The first, this machine's, and any with an arm, setting or verdict that those before lack."""
    seen: set[object] = set()
    for runs in sets:
        variants = set(variants_in(runs))
        if runs is sets[0]:
            yield from write(runs)
        elif variants - seen or runs.set.origin == "this machine":
            yield Fold(f"The same with {place(runs.set)}", list(write(runs)))
        seen |= variants
