"""Judges each tensor against the floor. A suspect is one that differs though its inputs agree."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

from stepdiff.analyze.accuracy.floor import Floor
from stepdiff.analyze.accuracy.gaps import Gap
from stepdiff.analyze.accuracy.module_names import ancestors, is_within, parent_of
from stepdiff.records.recordings.fingerprints import OF_CHOICES, Call, Place, Role

# These are multiples of the floor. Two roundings differ by about one, and fingerprints blur that.
AGREES_WITHIN, DIFFERS_BEYOND = 3, 6
DIFFERS_ADRIFT_BEYOND = 30  # once the sides have drifted, the floor's runs drifted another way
UNRELATED = 0.5  # a relative difference that another order or meaning of the numbers would give
# A kink is a ReLU or a clamp that rounding tips over. It changes up to this many of a gradient's
# numbers entirely.
A_KINK = 36

_GIVEN = (Role.BATCH, Role.INPUT, Role.LOSS_GRADIENT, Role.OUTPUT_GRADIENT)
_NEVER_BLAMED = (Role.INPUT, Role.OUTPUT_GRADIENT, *OF_CHOICES)


class Judged(NamedTuple):
    gap: Gap
    floor: float
    times: float  # how many times the floor it is off, by distance or by norm
    inputs_agree: bool
    may_be_a_kink: bool = False
    is_adrift: bool = False  # the sides' weights have drifted apart, or a kink came before

    @property
    def agrees(self) -> bool:
        return self.times <= AGREES_WITHIN

    @property
    def is_beyond_doubt(self) -> bool:
        least = DIFFERS_ADRIFT_BEYOND if self.is_adrift else DIFFERS_BEYOND
        return self.times > least and not self.may_be_a_kink


class Judgement:
    def __init__(self, gaps: list[Gap], floor: Floor) -> None:
        self.floor = floor
        self.flips: list[Gap] = []  # choices of experts that rounding changed
        self.widened = 0.0  # the most that they raised the floor to
        self._unlike: set[tuple[int, Call, str]] = set()  # calls whose inputs differ, by phase
        self._inexact: set[tuple[int, Call]] = set()
        self._scores: dict[tuple[int, Call, str], Judged] = {}
        self._flipped: dict[tuple[int, int, int], list[Gap]] = defaultdict(list)
        self._rerouted: dict[tuple[int, int, int], float] = {}
        self._experts: set[str] = set()  # modules that were given other tokens
        self._choosers: set[str] = set()  # modules that make a choice, as a router does
        self._same_gradients = True
        self._adrift_from = math.inf  # a step
        self._outputs: dict[tuple[int, Call], list[Gap]] = defaultdict(list)
        self._least: dict[Hashable, float] = {}  # of a tensor's differences, over all its calls
        for gap in gaps:
            if gap.place.role == Role.OUTPUT:
                self._outputs[gap.rank, gap.place.call].append(gap)
            self._least[_tensor(gap)] = min(self._least.get(_tensor(gap), math.inf), gap.relative)
        self.all = list(map(self._judge, gaps))
        suspects = [
            one
            for one in self.all
            if one.inputs_agree and not one.agrees and one.gap.place.role not in _NEVER_BLAMED
        ]
        self.suspects: list[Judged] = []
        self.without_trace: list[Judged] = []
        for one in suspects:
            (self.without_trace if self._leaves_no_trace(one) else self.suspects).append(one)
        self._look_between_modules()

    def dismiss_suspects(self) -> None:
        """Take every suspect for another layout, since the training's results are identical."""
        self.without_trace += self.suspects
        self.suspects = []

    def _look_between_modules(self) -> None:
        """Blame a module that hands its child wrong numbers, as a wrong rotary embedding does.

        That may move the module's output by less than rounding. So it is taken for another layout,
        unless most of the gradients or updates that are off belong to the same kind of module.
        """
        arguments = list(self._wrong_arguments())
        kinds = {_kind(one.gap.place.call.module) for one in arguments}

        def kinds_around(one: Judged) -> set[str]:
            return kinds.intersection(map(_kind, ancestors(one.gap.place.call.module)))

        first = self.suspects[0] if self.suspects else None
        step = first.gap.place.call.step if first else 0
        inside = [bool(kinds_around(o)) for o in self.suspects if o.gap.place.call.step == step]
        if first and first.gap.phase != "forward" and 2 * sum(inside) > len(inside):
            blamed = (o for o in arguments if _kind(o.gap.place.call.module) in kinds_around(first))
            if (argument := next(blamed, None)) and argument.gap.order < first.gap.order:
                self.suspects.insert(0, argument)
                return
        self.without_trace += [] if first and first.is_beyond_doubt else arguments

    def _wrong_arguments(self) -> Iterator[Judged]:
        """Yield each input of a child that is far off, as a result of the child's parent.

        A child whose output is unrelated too only has its tokens in another order.
        """
        outputs: dict[tuple[int, Call], float] = defaultdict(float)
        for gap in (one.gap for one in self.all if one.gap.place.role == Role.OUTPUT):
            key = gap.rank, gap.place.call
            outputs[key] = max(outputs[key], gap.relative)
        for one in self.all:
            gap, (call, role, slot) = one.gap, one.gap.place
            if role != Role.INPUT or not one.is_beyond_doubt:
                continue
            if any(_may_reroute(flip, gap) for flip in self.flips):
                continue
            around = (call._replace(module=name, number=0) for name in ancestors(call.module))
            parent = next((outer for outer in around if (gap.rank, outer) in outputs), None)
            is_given_alike = parent and (gap.rank, parent, "forward") not in self._unlike
            if parent and is_given_alike and outputs.get((gap.rank, call), 1) < UNRELATED:
                child = call.module.removeprefix(f"{parent.module}.")
                place = Place(parent, Role.PASSED, f"{slot} for {child}")
                yield one._replace(gap=gap._replace(place=place), inputs_agree=True)

    def _judge(self, gap: Gap) -> Judged:
        call, role, slot = gap.place
        key, forward = (gap.rank, call), (gap.rank, call, "forward")
        if role == Role.CHOICE:
            self._choosers.add(call.module)
            self._note_choice(gap, self._scores.get((*key, slot)))
        elif role == Role.OUTPUT and (*key, "1") not in self._scores:
            self._note_fused_choice(key)
        limit = self.floor.limit(gap, self._allowance(gap), self._same_gradients)
        if limit.times_exceeded_by(gap) > AGREES_WITHIN and self._allow_for_flips(gap):
            limit = self.floor.limit(gap, self._allowance(gap), self._same_gradients)
        inputs_agree = self._unlike.isdisjoint([forward, (*key, gap.phase)])
        if gap.phase in ("reduction", "update"):
            inputs_agree = call.module not in self._experts and not self._counts_choices(gap)
        is_small = gap.relative**2 * gap.size < A_KINK
        like_a_kink = gap.phase == "backward" and key in self._inexact and is_small
        # A fault shows at its first chance, and at every later one. A kink comes and goes.
        is_steady = call[:2] == (1, 0) and 2 * self._least[_tensor(gap)] > gap.relative
        times, is_adrift = limit.times_exceeded_by(gap), call.step >= self._adrift_from
        # Later steps do not show whether rounding changed a router's choice.
        may_be_a_flip = gap.is_late and is_adrift and self._choosers and gap.relative < UNRELATED
        is_kink = (like_a_kink and not is_steady) or bool(may_be_a_flip)
        judged = Judged(gap, limit.relative, times, inputs_agree, is_kink, is_adrift)
        if like_a_kink and inputs_agree and not judged.agrees:
            self._adrift_from = min(self._adrift_from, call.step)
        elif gap.phase == "update" and not gap.is_exact:
            self._adrift_from = min(self._adrift_from, call.step + 1)
        if role == Role.SCORES:
            self._scores[*key, slot] = judged
        if role in _GIVEN:
            self._note_input(judged)
        if role == Role.REDUCED and (gap.by_norm or not gap.is_exact):
            self._same_gradients = False
        if gap.is_late and role == Role.OUTPUT and not gap.is_exact:
            self._same_gradients = False  # those of this step may not have been recorded
        return judged

    def _counts_choices(self, gap: Gap) -> bool:
        """Return whether this is a router's buffer, which changed choices may have moved."""
        if gap.place.role != Role.BUFFER or not gap.is_finite:
            return False
        routers = {flip.place.call.module for flip in self.flips}
        if gap.is_late and gap.place.call.step >= self._adrift_from:
            routers |= self._choosers
        return gap.place.call.module in routers

    def _note_input(self, judged: Judged) -> None:
        gap, call = judged.gap, judged.gap.place.call
        if not gap.is_exact:
            self._inexact.add((gap.rank, call))
        # An expert's tokens are unrelated in the floor's runs too, so that proves no agreement.
        is_unrelated = gap.relative > UNRELATED and gap.phase == "forward"
        if is_unrelated or not judged.agrees:
            self._unlike.add((gap.rank, call, "backward" if gap.phase == "backward" else "forward"))
            # With experts on other ranks, the choice that sent it other tokens was not made here.
            if self.flips:
                self._experts.add(call.module)

    def _note_choice(self, gap: Gap, scores: Judged | None) -> None:
        is_rounded = scores and scores.agrees and not scores.gap.is_exact
        if is_rounded and not gap.is_exact and gap.size == gap.size_b and not gap.scale:
            self._note_flip(gap)

    def _note_fused_choice(self, key: tuple[int, Call]) -> None:
        """A router that chooses inside one kernel shows only its map of tokens to experts."""
        for gap in self._outputs.pop(key, []):
            is_map = not gap.last_bit and not gap.is_exact and gap.relative < UNRELATED
            if is_map and key in self._inexact and (*key, "forward") not in self._unlike:
                self._note_flip(gap)

    def _note_flip(self, gap: Gap) -> None:
        self.flips.append(gap)
        self._flipped[_microbatch(gap)].append(gap)

    def _allow_for_flips(self, gap: Gap) -> bool:
        """Raise the floor to the share of a router's choices that flipped. Return whether it rose.

        It rises only once a flip has had an effect, in the router's parent. With many tokens the
        floor's own runs have as many flips, and it need not rise.
        """
        near = [
            flip.relative
            for flip in self._flipped.get(_microbatch(gap), ())
            if is_within(gap.place.call.module, parent_of(flip.place.call.module))
            and flip.relative > 2 * self.floor.measured(flip)
        ]
        if near:
            self._rerouted[_microbatch(gap)] = max(self._allowance(gap), *near)
            self.widened = max(self.widened, *near)
        return bool(near)

    def _allowance(self, gap: Gap) -> float:
        own, step = _microbatch(gap), gap.place.call.step
        is_shared = gap.phase in ("reduction", "update")
        shares = self._rerouted.items()
        return max((s for at, s in shares if at == own or at[0] < step or is_shared), default=0.0)

    def _leaves_no_trace(self, suspect: Judged) -> bool:
        """Return whether the suspect's work is only divided or laid out in another way.

        Then its numbers are unrelated, and yet its parent's output and gradients agree. A loss that
        is scaled at another point leaves no trace either.
        """
        gap, (step, _, module, _) = suspect.gap, suspect.gap.place.call
        if gap.phase not in ("forward", "backward") or not gap.is_finite or gap.is_late:
            return False
        outputs, reduced = (self._agreeing[role, step] for role in (Role.OUTPUT, Role.REDUCED))
        if gap.place.role == Role.LOSS_GRADIENT:
            return bool(reduced) and all(reduced.values())
        parent = next((name for name in ancestors(module) if name in outputs), None)
        if parent is None or gap.relative <= UNRELATED or not outputs[parent]:
            return False
        return all(agrees for name, agrees in reduced.items() if is_within(name, parent))

    @cached_property
    def _agreeing(self) -> dict[tuple[Role, int], dict[str, bool]]:
        """Return, by role and step, whether all of a module's tensors agree."""
        found: dict[tuple[Role, int], dict[str, bool]] = defaultdict(dict)
        for one in self.all:
            call, role, _ = one.gap.place
            modules = found[role, call.step]
            modules[call.module] = modules.get(call.module, True) and one.agrees
        return found


def _microbatch(gap: Gap) -> tuple[int, int, int]:
    return gap.place.call.step, gap.place.call.microbatch, gap.rank


def _tensor(gap: Gap) -> Hashable:
    call, role, slot = gap.place
    return gap.rank, call.module, call.number, role, slot


def _may_reroute(flip: Gap, gap: Gap) -> bool:
    """Return whether a changed choice, on any rank, may have given this module other tokens."""
    layer = parent_of(flip.place.call.module)
    is_then = flip.place.call[:2] == gap.place.call[:2] and flip.order[:3] <= gap.order[:3]
    return is_then and is_within(gap.place.call.module, layer)


def _kind(module: str) -> str:
    return re.sub(r"\d+", "*", module)
