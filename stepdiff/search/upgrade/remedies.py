"""Decides from the source of two versions whether a refused flag can be dropped or renamed.

It is renamed if one new flag takes the same kind of value, and sets the same option, has the same
help, is read by the same statements, or is the one that the source says to use. refusals.py adds a
flag if a new check, which names none of the script's flags, says `requires option=value`.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from stepdiff.analyze.settings.difference import same_value
from stepdiff.records.launch import Argument
from stepdiff.search.upgrade.flags import Flag, Program

_IGNORED = re.compile(r"(?i)deprecated\b.*\b(is ignored|has no effect|is unused)\s*(\.|$)")
_INSTEAD = re.compile(r"(?i)(?:use|renamed to|replaced by) `?(--[\w-]+)`?(?: instead|[.,]|$)")


class Remedy(NamedTuple):
    why: str
    is_safe: bool = True
    renamed_to: str = ""  # without one, the flag is dropped


def remedy_for(given: Sequence[Argument], taking: Program, refusing: Program, error: str) -> Remedy:
    """`given` has the flag as each setting gives it. `taking` is the version that starts."""
    name = given[0].name
    if not (flag := taking.flags.get(name)):
        return Remedy("the source does not show what the flag did", is_safe=False)
    if renamed := _new_name(name, taking, refusing, error):
        return renamed
    if not taking.uses_of(name):
        return Remedy("the version that takes it never reads it")
    if _IGNORED.search(flag.help):
        return Remedy("the version that takes it says that it has no effect")
    # A switch sets its constant, and any other flag the words after it.
    values = [" ".join(argument.values) or flag.const for argument in given]
    defaults = {other.default for other in refusing.flags.values() if other.dest == flag.dest}
    if all(
        same_value(value, default) for value in values for default in defaults or [flag.default]
    ):
        return Remedy("it only asks for the default")
    return Remedy("the version that takes it acts on it", is_safe=False)


def _new_name(name: str, taking: Program, refusing: Program, error: str) -> Remedy | None:
    """Return the one flag that takes the same words, and that the source ties to this one."""
    flag = taking.flags[name]
    alike = {n: one for n, one in refusing.flags.items() if one.shape == flag.shape and n != name}
    # A flag that is renamed in one step is gone, and its twin is new and has the same default.
    heirs = {} if name in refusing.flags else alike
    twins = {n: f for n, f in heirs.items() if n not in taking.flags and f.default == flag.default}
    uses = taking.uses_of(name)

    def is_read_alike(other_name: str, other: Flag) -> bool:
        if not uses or any(other.dest not in refusing.text_of(use.path) for use in uses):
            return False
        renamed = {(path, re.sub(rf"\b{flag.dest}\b", other.dest, text)) for path, text in uses}
        return renamed == refusing.uses_of(other_name)

    advised = {*_INSTEAD.findall(error), *_INSTEAD.findall(flag.help)}
    ties = {
        "both names set the same option": (n for n, f in heirs.items() if f.dest == flag.dest),
        "the source says to use that instead": (n for n in alike if n in advised),
        "both have the same help and default": (
            n for n, f in twins.items() if f.help and f.help == flag.help
        ),
        "the code reads both in the same way": (n for n, f in twins.items() if is_read_alike(n, f)),
    }
    for why, found in ties.items():
        names = list(found)
        if len({alike[one].dest for one in names}) == 1:
            return Remedy(why, renamed_to=names[0])
    return None
