"""The arguments, variables and pins in which two arms differ, and an arm with some of each's."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from stepdiff.case import Arm, Setting
from stepdiff.case.recipe import arm_args, arm_env
from stepdiff.records.culprit import Changed
from stepdiff.records.secrets import redact, redact_setting

_OPENS = re.compile(r"-[-A-Za-z]|\+*\w+(\.\w+)+=")  # a flag, or an override as in model.layers=4
_Given = list[tuple[str, tuple[str, ...]]]  # each name with all its words


def settings_between(setting: Setting, a: Arm, b: Arm) -> Iterator[Changed]:
    """They are told apart by their real values, and then shown without secrets."""
    args = [_arguments(arm_args(setting, arm)) for arm in (a, b)]
    for name in _differing(*args):
        old, new = (" ".join(redact(dict(side).get(name, ()))) or None for side in args)
        yield Changed("argument", name, old, new)
    env = [arm_env(setting, arm) for arm in (a, b)]
    for name in _differing(env[0].items(), env[1].items()):
        old, new = (redact_setting(name, side.get(name)) for side in env)
        yield Changed("variable", name, old, new)
    pins = [_pins(arm.pins) for arm in (a, b)]
    for name in _differing(*pins):
        old, new = (" ".join(redact(dict(side).get(name, ()))) or None for side in pins)
        yield Changed("pin", name, old, new)
    if a.versions.keys() != b.versions.keys():  # an installed one cannot be edited
        yield Changed("version", "megatron", a.version or None, b.version or None)


def with_settings(arm: Arm, other: Arm, taken: Collection[Changed]) -> Arm:
    """`arm`, with these as `other` has them."""

    def merged(kind: str, own: Iterable[Any], theirs: Iterable[Any]) -> list[Any]:
        names = {one.name for one in taken if one.kind == kind}
        kept = [value for value in own if value[0] not in names]
        return kept + [value for value in theirs if value[0] in names]

    args = merged("argument", _arguments(arm.args), _arguments(other.args))
    without = merged("argument", zip(arm.without), zip(other.without))
    if any(one.kind == "version" for one in taken):
        arm = replace(arm, versions=other.versions, patches=other.patches)
    return replace(
        arm,
        args=tuple(word for _, words in args for word in words),
        without=tuple(name for (name,) in without),
        env=dict(merged("variable", arm.env.items(), other.env.items())),
        pins=tuple(pin for _, (pin,) in merged("pin", _pins(arm.pins), _pins(other.pins))),
    )


def _differing(a: Iterable[tuple[str, object]], b: Iterable[tuple[str, object]]) -> list[str]:
    sides: list[dict[str, list[object]]] = [{}, {}]
    for side, given in zip(sides, (a, b), strict=True):
        for name, value in given:
            side.setdefault(name, []).append(value)
    return [name for name in sides[1] | sides[0] if sides[0].get(name) != sides[1].get(name)]


def _arguments(words: Iterable[str]) -> _Given:
    given: _Given = []
    for word in words:
        if not given or _OPENS.match(word) or "=" in given[-1][1][0]:
            given.append((word.partition("=")[0], (word,)))
        else:
            given[-1] = given[-1][0], (*given[-1][1], word)
    return given


def _pins(pins: Iterable[str]) -> _Given:
    names = (re.match(r"\w[\w.-]*(?=\s*([=<>~!@[;]|$))", pin) for pin in pins)
    return [
        (canonicalize_name(name[0]) if name else pin, (pin,))
        for name, pin in zip(names, pins, strict=True)
    ]
