"""Puts the verdict on two sides' numbers, its doubts and its coverage into words."""

import math
from collections.abc import Iterator

from stepdiff.analyze.accuracy.difference import Deviation
from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.analyze.accuracy.judgement import UNRELATED, Judged
from stepdiff.analyze.accuracy.module_names import full_name, listed
from stepdiff.analyze.accuracy.numbers import Numbers, tensor_name
from stepdiff.analyze.metric import Coverage
from stepdiff.analyze.units import Deviation as Relative
from stepdiff.records.recordings.fingerprints import DETAILED_STEPS, Role

ALL_RESULTS = "the model's output, the trained weights and the buffers"
_PLURAL = {"loss": "losses", "grad norm": "grad norms"}
_BEHIND = {
    "reduction": "The backward pass agrees, so look at how gradients are summed and scaled.",
    "update": "The gradients agree, so look at clipping, the optimizer, and how its weights reach"
    " the model.",
}


def verdict(numbers: Numbers, a: str, b: str, answer: str | None) -> Iterator[str]:
    """Yield the verdict's sentences. `answer` may go further, by what the logs show."""
    steps = f"the first {numbers.steps} steps" if numbers.steps > 1 else "the first step"
    if numbers.is_to_the_end and numbers.steps > 1:
        steps = f"all {numbers.steps} steps"
    if found := numbers.first_difference:
        yield from _difference(numbers, found, a, b)
    elif found := numbers.later_difference:
        yield (
            f"{b} computes other numbers than {a} after step {DETAILED_STEPS}, first seen in"
            f" {what(found.gap)} ({when(found.gap, numbers)}), {size(found.gap)}."
        )
        yield "Only the first steps are compared module by module, so the cause may lie earlier."
    elif numbers.doubt and answer == "differs":
        yield f"The fingerprints cannot say for sure where: {doubt(numbers, a)}."
    elif numbers.doubt:
        yield f"Whether {b} computes the same as {a} is not known: {doubt(numbers, a)}."
        if numbers.doubt == "not compared":
            how = "differs by rounding only" if numbers.first_inexact else "is identical"
            yield f"What was compared {how}, in {steps}."
            yield from _first_rounding(numbers, a)
    elif numbers.first_inexact:
        yield f"{b} differs from {a} by rounding only, in {steps}."
        yield from _first_rounding(numbers, a)
    elif answer != "identical":
        how = ", by rounding" if answer == "rounding" else ""
        yield f"The tensors of {b} and {a} are the same in {steps}. Only their logs differ{how}."
    else:
        yield f"{b} computes the same as {a}, bit for bit, in {steps}."


def _first_rounding(numbers: Numbers, a: str) -> Iterator[str]:
    first = numbers.first_inexact
    if not first or first.relative >= UNRELATED or first.place.call.module in numbers.other_layout:
        return
    yield f"A difference first shows in {what(first)} ({when(first, numbers)}), {size(first)}."
    if (flip := numbers.first_flip) and flip.place.call == first.place.call:
        yield "There, rounding changed a choice such as a token's expert."
    if numbers.is_own_noise:
        yield f"A rerun of {a} differs there too."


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
        how = f"It differs {size(gap)}"
        if gap.scale == -1:
            how = f"It is all zero in {b}"
        elif math.isfinite(gap.relative):
            how += f", where rounding gives {Relative(found.floor)}"
        yield f"{how}. {_where_to_look(numbers, gap)}"


def _where_to_look(numbers: Numbers, gap: Gap) -> str:
    if gap.place.role == Role.BUFFER:
        return "The outputs and weights agree, so look at the code that fills that buffer."
    if gap.phase in ("reduction", "update"):
        off, every = numbers.alike_the_suspect
        share = f"In {off} of {every} parameters it is beyond rounding."
        return f"{share} {_BEHIND[gap.phase]}"
    if gap.place.role == Role.LOSS_GRADIENT:
        return "The model's output agrees, so look at the loss, its scale and its labels."
    source = numbers.sources.get(gap.place.call.module)
    code = f", so look at {source.kind} ({source.site}, line {source.line})" if source else ""
    return f"Its inputs agree{code}."


def doubt(numbers: Numbers, a: str) -> str:
    """Return a clause that says why the fingerprints give no verdict."""
    if numbers.doubt == "not compared":
        return "; ".join(numbers.not_compared)
    if numbers.doubt == "real ranks":
        return "they shard the weights differently, so this takes real ranks"
    if numbers.doubt == "no floor" and (first := numbers.first_inexact):
        lacking = f"{a} has no `repeat` and `perturbed` run to show what rounding does"
        return f"they first differ in {what(first)}, {size(first)}, and {lacking}"
    if numbers.doubt == "unseeded" and (own := numbers.first_unrepeated):
        return f"{a} differs from itself in {what(own)}, {size(own)}, so seed what is drawn there"
    if numbers.doubt == "other rules":
        return "the verdict was kept without its fingerprints, under other rules, so measure again"
    if found := numbers.suspect:
        seen = f"{what(found.gap)} ({when(found.gap, numbers)}) differs {size(found.gap)}"
        if numbers.doubt == "results agree":
            return f"{seen}, and yet the gradients and the trained weights agree"
        return f"{seen}, where rounding gives {Relative(found.floor)}, which is too close to call"
    return "their fingerprints have no tensor in common"


def what(gap: Gap) -> str:
    module = gap.place.call.module
    if gap.phase in ("weights", "reduction", "update"):
        name = full_name(gap.place)
        name = f"`{name}`" if name[0] != "#" else f"the optimizer's tensor {name}"
        if gap.place.role == Role.BUFFER:
            return f"the buffer {name}"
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
    article = "the " if gap.place.slot == "0" else ""
    return f"{article}{tensor_name(gap)} of {owner}"


def when(gap: Gap, numbers: Numbers) -> str:
    step, microbatch = gap.place.call[:2]
    parts = [f"step {step}"]
    if gap.phase in ("input", "forward", "backward"):
        parts.append(f"microbatch {microbatch}")
    if numbers.ranks > 1 and not gap.by_norm:
        parts.append(f"rank {gap.rank}")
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
    return f"{'by at least' if gap.by_norm else 'by'} {Relative(gap.relative)}"


def caveats(numbers: Numbers, a: str, b: str) -> Iterator[str]:
    for side, modules in zip((a, b), numbers.only_in, strict=True):
        if modules:
            yield f"Only {side} runs these modules, so they were not compared: {listed(modules)}."
    if numbers.doubt in ("real ranks", "no floor"):
        return
    if modules := numbers.other_layout:
        yield (
            "These modules hold other numbers on the two sides, with no trace in the results, so"
            f" that is taken for another layout: {listed(modules)}."
        )
    for kind in numbers.left_out:
        yield f"The fingerprints leave out {kind}. A fault there shows only further on."


def allowances(numbers: Numbers, a: str) -> Iterator[str]:
    """Yield what was allowed for: renamed modules, changed choices and another sharding."""
    if numbers.doubt in ("real ranks", "no floor"):
        return
    if pairs := [f"{old}` as `{new}" for old, new in numbers.renamed.items() if old and new]:
        yield f"These modules were matched under other names, and go by {a}'s: {listed(pairs)}."
    if flip := numbers.first_flip:
        floor = numbers.floor_after_flips
        raised = f" After it, the floor is {Relative(floor)}." if floor else ""
        yield (
            "Rounding changed a choice such as a token's expert, first in"
            f" {listed([flip.place.call.module])}"
            f" ({when(flip, numbers)}). That is no fault, and modules that then got other"
            f" tokens are judged only by the layer around them.{raised}"
        )
    if numbers.by_norm:
        yield "The sides shard their gradients differently, so reduced ones were compared by norm."


def coverage(numbers: Numbers) -> Coverage:
    """Return what the fingerprints compared, what they did not, and the gaps that forbid a pass."""
    detailed = min(numbers.steps, DETAILED_STEPS)
    compared = [f"the tensors of the modules that both sides run, up to step {detailed}"]
    lacking = ["evaluations", "the optimizer's state", *numbers.left_out]
    if not numbers.is_to_the_end:
        lacking += ["the buffers", f"every tensor after step {numbers.steps}"]
    elif numbers.steps > detailed:
        lacking.append(f"the modules inside the model after step {detailed}")
    if not numbers.not_compared:
        compared.append(f"{ALL_RESULTS}, up to the last step, {numbers.steps}")
    if alone := [*numbers.only_in[0], *numbers.only_in[1]]:
        lacking.append(f"the modules of one side alone ({listed(alone)})")
    if numbers.by_norm:
        lacking.append("more than the norms of the reduced gradients and of the last weights")
    if not numbers.tensors:
        return Coverage(not_compared=(ALL_RESULTS,), gaps=tuple(numbers.not_compared))
    return Coverage(tuple(compared), tuple(lacking), tuple(numbers.not_compared))


def parting(logs: Deviation) -> str:
    (first, at), *later = sorted(logs.parts.items(), key=lambda part: part[1])
    rest = "".join(f", and the {_plural(name)} at {then}" for name, then in later[:2] if then > at)
    return f"The {_plural(first)} part at iteration {at}{rest}."


def _plural(name: str) -> str:
    return _PLURAL.get(name, f"values of {name}")
