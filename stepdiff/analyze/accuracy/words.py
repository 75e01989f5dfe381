"""The verdict on two sides' numbers, and its doubts, in words."""

import math
from collections.abc import Iterator

from stepdiff.analyze.accuracy.difference import Deviation
from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.analyze.accuracy.judgement import UNRELATED, Judged
from stepdiff.analyze.accuracy.numbers import Numbers, tensor_name
from stepdiff.analyze.units import Deviation as Relative
from stepdiff.records.fingerprints import Role

MOST_NAMED = 5
_PLURAL = {"loss": "losses", "grad norm": "grad norms"}
_BEHIND = {
    "reduction": "The backward pass agrees, so look at how gradients are summed and scaled.",
    "update": "The gradients agree, so look at clipping, the optimizer, and how its weights reach"
    " the model.",
}


def verdict(numbers: Numbers, a: str, b: str, differs: bool) -> Iterator[str]:
    """`differs` may be known from the logs alone."""
    steps = f"the first {numbers.steps} steps" if numbers.steps > 1 else "the first step"
    if found := numbers.first_difference:
        yield from _difference(numbers, found, a, b)
    elif numbers.doubt and differs:
        yield f"The fingerprints cannot say for sure where: {_doubt(numbers, a)}."
    elif numbers.doubt:
        yield f"Whether {b} computes the same as {a} is not known: {_doubt(numbers, a)}."
    elif first := numbers.first_inexact:
        yield f"{b} differs from {a} by rounding only, in {steps}."
        if first.relative < UNRELATED:
            at = when(first, numbers)
            yield f"A difference first shows in {what(first)} ({at}), {size(first)}."
            if (flip := numbers.first_flip) and flip.place.call == first.place.call:
                yield "There, rounding changed a choice such as a token's expert."
            yield from [f"A rerun of {a} differs there too."] * numbers.is_own_noise
    else:
        yield f"{b} computes the same as {a}, bit for bit, in {steps}."


def _difference(numbers: Numbers, found: Judged, a: str, b: str) -> Iterator[str]:
    gap, at = found.gap, when(found.gap, numbers)
    if gap.phase == "weights":
        yield f"{b} starts from other weights than {a}, first in {what(gap)}, {size(gap)}."
        yield "Nothing after that can be compared."
    elif gap.phase == "input":
        yield f"{b} is given other data than {a}, first in {what(gap)} ({at})."
        yield "Nothing after that can be compared."
    else:
        yield f"{b} computes other numbers than {a}, first in {what(gap)} ({at})."
        floor = f", where rounding gives {Relative(found.floor)}" * math.isfinite(gap.relative)
        how = f"It is all zero in {b}" if gap.scale == -1 else f"It differs {size(gap)}{floor}"
        yield f"{how}. {_where_to_look(numbers, gap)}"


def _where_to_look(numbers: Numbers, gap: Gap) -> str:
    if gap.phase in ("reduction", "update"):
        off, every = numbers.alike_the_suspect
        share = f"In {off} of {every} parameters it is beyond rounding."
        return f"{share} {_BEHIND[gap.phase]}"
    if gap.place.role == Role.LOSS_GRADIENT:
        return "The model's output agrees, so look at the loss, its scale and its labels."
    source = numbers.sources.get(gap.place.call.module)
    code = f", so look at {source.kind} ({source.site}, line {source.line})" if source else ""
    return f"Its inputs agree{code}."


def _doubt(numbers: Numbers, a: str) -> str:
    if numbers.doubt == "real ranks":
        return "they shard the weights differently, so this takes real ranks"
    if numbers.doubt == "no floor" and (first := numbers.first_inexact):
        lacking = f"{a} has no `repeat` and `perturbed` run to show what rounding does"
        return f"they first differ in {what(first)}, {size(first)}, and {lacking}"
    if numbers.doubt == "unseeded" and (own := numbers.first_unrepeated):
        return f"{a} differs from itself in {what(own)}, {size(own)}, so seed what is drawn there"
    if found := numbers.suspect:
        return (
            f"{what(found.gap)} ({when(found.gap, numbers)}) differs {size(found.gap)}, where"
            f" rounding gives {Relative(found.floor)}, which is too close to call"
        )
    return "their fingerprints have no tensor in common"


def what(gap: Gap) -> str:
    module = gap.place.call.module
    if gap.phase in ("weights", "reduction", "update"):
        name = ".".join(filter(None, (module, gap.place.slot)))
        name = f"`{name}`" if name[0] != "#" else f"the optimizer's tensor {name}"
        return {"reduction": "the reduced gradient of ", "update": "the update of "}.get(
            gap.phase, ""
        ) + name
    owner = f"`{module}`" if module else "the model"
    if gap.place.role == Role.LOSS_GRADIENT:
        return f"the gradient that the loss gives {owner}"
    if gap.place.role == Role.PASSED:
        return f"the forward pass of {owner}, in {tensor_name(gap)}"
    if gap.phase == "backward":
        return f"the backward pass of {owner}, in the {tensor_name(gap)}"
    return f"{'the ' * (gap.place.slot == '0')}{tensor_name(gap)} of {owner}"


def when(gap: Gap, numbers: Numbers) -> str:
    step, microbatch = gap.place.call[:2]
    parts = [f"step {step}"]
    parts += [f"microbatch {microbatch}"] * (gap.phase in ("input", "forward", "backward"))
    parts += [f"rank {gap.rank}"] * (numbers.ranks > 1 and not gap.by_norm)
    return ", ".join(parts)


def size(gap: Gap) -> str:
    if not gap.is_finite:
        return "by a NaN or an infinity on one side"
    if gap.size != gap.size_b:
        return f"in size, with {gap.size_b:,} numbers against {gap.size:,}"
    if math.isinf(gap.relative):
        return "from a baseline that is all zero"
    if gap.scale > 1 or (gap.scale > -1 and abs(gap.scale) > max(0.5, 0.9 * gap.relative)):
        return f"by a factor of {1 + gap.scale:.3g}"
    return f"by {'at least ' * gap.by_norm}{Relative(gap.relative)}"


def caveats(numbers: Numbers, a: str, b: str) -> Iterator[str]:
    for side, modules in zip((a, b), numbers.only_in, strict=True):
        if modules:
            yield f"Only {side} runs these modules, so they were not compared: {_some(modules)}."
    if numbers.doubt in ("real ranks", "no floor"):
        return
    if modules := numbers.other_layout:
        yield (
            "These hold other numbers on the two sides, which leaves no trace in the results and so"
            f" is taken for another layout: {_some(modules)}."
        )
    for kind in numbers.left_out:
        yield f"The fingerprints leave out {kind}. A fault there shows only further on."


def allowances(numbers: Numbers) -> Iterator[str]:
    """What is usual with experts, or between two kinds of sharding."""
    if numbers.doubt in ("real ranks", "no floor"):
        return
    if flip := numbers.first_flip:
        floor = numbers.floor_after_flips
        raised = f" After it, the floor is {Relative(floor)}." * bool(floor)
        yield (
            "Rounding changed a choice such as a token's expert, first in"
            f" {_some([flip.place.call.module])}"
            f" ({when(flip, numbers)}). That is no fault, and modules that then got other"
            f" tokens are judged only by the layer around them.{raised}"
        )
    if numbers.by_norm:
        yield "The sides shard their gradients differently, so reduced ones were compared by norm."


def parting(logs: Deviation) -> str:
    (first, at), *later = sorted(logs.parts.items(), key=lambda part: part[1])
    rest = "".join(f", and the {_PLURAL[name]} at {then}" for name, then in later if then > at)
    return f"The {_PLURAL[first]} part at iteration {at}{rest}."


def _some(modules: list[str]) -> str:
    names = [f"`{name}`" if name else "the model" for name in dict.fromkeys(modules)]
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + f" and {more} more" * (more > 0)
