"""All that a shell remembers, and what is still known of it where several paths meet."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from tree_sitter import Node

from stepdiff.read.launch.values import agreed, unknown

Outcome = bool | None  # None: it cannot be known without running something


class Variable(NamedTuple):
    values: list[str]  # a plain variable is an array of one, and an unset one is empty
    exported: Outcome = False
    kind: Literal["plain", "readonly", "unfollowed"] = "plain"  # the last: `declare -i`, -A, -n


@dataclass
class State:
    variables: dict[str, Variable] = field(default_factory=dict)
    # What `local` has hidden, by the depth of the call. None was not the script's own.
    shadowed: dict[tuple[int, str], Variable | None] = field(default_factory=dict)
    functions: dict[str, list[Node | None]] = field(default_factory=dict)  # any of these bodies
    positional: list[str] | None = None  # None: the outermost script's, which are not known
    directory: str = ""
    exports_all: Outcome = False
    exits: int = 0  # that this path was taken past, since a script that trained did not stop there
    is_reached: bool = True

    def copy(self, is_reached: bool = True) -> "State":
        return replace(
            self,
            variables=dict(self.variables),
            shadowed=dict(self.shadowed),
            functions=dict(self.functions),
            is_reached=self.is_reached and is_reached,
        )

    def put(self, name: str, variable: Variable | None) -> None:
        if variable is None:
            self.variables.pop(name, None)
        else:
            self.variables[name] = variable

    def environment(self) -> dict[str, str]:
        """Return the variables that a command inherits. An array is never exported."""
        return {
            name: values[0] if exported and kind != "unfollowed" else unknown(name)
            for name, (values, exported, kind) in self.variables.items()
            if exported is not False and len(values) == 1
        }


def merged(states: list[State]) -> State:
    """Return what is known after several paths, of which any may have been taken."""
    reached = [state for state in states if state.is_reached] or states[:1]
    fewest = min(state.exits for state in reached)
    paths = [state for state in reached if state.exits == fewest]
    if len(paths) == 1:
        return paths[0].copy()
    positionals = [path.positional for path in paths]
    directories = {path.directory for path in paths}
    return State(
        variables={
            name: _either(name, [path.variables.get(name) for path in paths])
            for name in dict.fromkeys(name for path in paths for name in path.variables)
        },
        shadowed={
            key: _hidden(key[1], [path.shadowed.get(key, _lost(key[1])) for path in paths])
            for key in {key for path in paths for key in path.shadowed}
        },
        functions={
            name: list(dict.fromkeys(b for path in paths for b in path.functions.get(name, [None])))
            for name in {name for path in paths for name in path.functions}
        },
        positional=positionals[0] if _are_equal(positionals) else [unknown()],
        directory=directories.pop() if len(directories) == 1 else unknown("PWD"),
        exports_all=common(path.exports_all for path in paths),
        exits=fewest,
    )


def common(outcomes: Iterable[Outcome]) -> Outcome:
    distinct = set(outcomes)
    return distinct.pop() if len(distinct) == 1 else None


def _are_equal(values: list) -> bool:
    return values.count(values[0]) == len(values)


def _lost(name: str) -> Variable:
    return Variable([unknown(name)], exported=None)


def _hidden(name: str, variables: list[Variable | None]) -> Variable | None:
    return _either(name, variables) if any(variables) else None


def _either(name: str, variables: list[Variable | None]) -> Variable:
    if variables[0] and _are_equal(variables):
        return variables[0]
    known = [variable or Variable([]) for variable in variables]
    kinds = {variable.kind for variable in known}
    return Variable(
        agreed(name, [variable.values for variable in known]),
        common(variable.exported for variable in known),
        kinds.pop() if len(kinds) == 1 else "unfollowed",
    )
