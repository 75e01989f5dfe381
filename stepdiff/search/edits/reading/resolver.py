"""Resolves one use of a name in one mixture, by Python's rules, and says what is missing."""

import ast
import builtins
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from stepdiff.search.edits.applying import Place, place_of
from stepdiff.search.edits.model import A, B
from stepdiff.search.edits.reading.mentions import (
    ANY_NAME,
    Mention,
    Scope,
    class_of,
    is_function,
    last_name,
    runs_on_import,
    scope_of,
    tuple_length,
)
from stepdiff.search.edits.reading.symbols import Source, Symbols
from stepdiff.search.edits.statements import Function, parameters

_Meaning = str | Mention  # a module of the trees, by its dotted name, or a definition
_MOST_REEXPORTS = 8
_SELF = ("self", "cls")


class Resolver:
    """Answers for one mixture, and notes the edits on which each answer rests.

    Unless it `guesses`, it reports only what is sure to raise an error when the line runs. To
    guess is to ignore definitions that never ran, and to match attributes, keywords and methods
    by name, where the type of an object is not known.
    """

    def __init__(self, symbols: Symbols, is_undone: Callable[[int], bool], guesses: bool) -> None:
        self._symbols, self._is_undone, self._guesses = symbols, is_undone, guesses
        self.consulted: dict[int, None] = {}  # edits, in order

    def undoes(self, edit: int) -> bool:
        """Return whether the mixture has this edit as the baseline has it."""
        self.consulted[edit] = None
        return self._is_undone(edit)

    def problem_with(self, use: Mention) -> str:
        """Return what is wrong with this use, or "" if nothing is."""
        if not self._has(use) or (use.context.in_annotation and self._postpones_annotations(use)):
            return ""
        match use.kind:
            case "name" if self._bindings(use.name, use) == []:
                return f"name {use.name!r} is not defined"
            case "import" if self._lacks_module(use.module):
                return f"there is no module {use.module!r}"
            case "import" if use.name and self._lacks_member(use.module, use.name, use):
                return f"module {use.module!r} has no {use.name!r} to import"
            case "import" if self._guesses and self._closes_a_cycle(use):
                return f"the import of {use.module!r} is circular"
            case "field" if self._guesses and self._follows_a_default(use):
                return "a field without a default follows one that has one"
            case "attribute" if self._lacks_attribute(use):
                return f"there is no attribute {use.name!r}"
            case "call" if self._refuses_call(use):
                return f"{use.name}() does not take these arguments"
            case "unpack" if self._guesses and self._unpacks_wrongly(use):
                return f"{use.name}() returns another number of values"
            case "keyword" if self._lacks_by_name(use, self._symbols.keywords.get(use.name, ())):
                return f"no function takes the keyword {use.name!r}"
        return ""

    def _has(self, mention: Mention) -> bool:
        if self._guesses and not mention.may_run:
            return False
        return mention.edit is None or self.undoes(mention.edit) == (mention.side == A)

    def _present(self, mentions: Iterable[Mention]) -> list[Mention]:
        return [mention for mention in mentions if self._has(mention)]

    def _postpones_annotations(self, use: Mention) -> bool:
        imports = self._symbols.source(use.path).find("bind", (), "annotations")
        return any(self._has(one) for one in imports if one.module == "__future__")

    # Variables

    def _bindings(self, name: str, use: Mention) -> list[Mention] | None:
        """Return what may have defined the variable where it is used; None if that is unknown."""
        source, own = self._symbols.source(use.path), use.context.scope
        if name in use.context.own_names:
            return None
        for scope in (own[:depth] for depth in range(len(own), 0, -1)):
            if scope != own and not is_function(scope):
                continue  # methods do not see the variables of their class
            if self._present(source.find("global", scope, name)):
                break
            found = self._present(source.find("bind", scope, name))
            if not found or self._present(source.find("nonlocal", scope, name)):
                continue
            if scope in source.namesakes:
                return None
            if (earlier := self._earlier(found, use, scope)) or is_function(scope):
                return earlier
        found = self._earlier(self._present(source.find("bind", (), name)), use, ())
        if self._present(source.find("bind", (), ANY_NAME)):
            return None
        package = use.path.removesuffix("/__init__.py").replace("/", ".")
        is_submodule = not found and self._is_there(f"{package}.{name}")
        return found or (None if is_submodule or hasattr(builtins, name) else [])

    def _earlier(self, bindings: list[Mention], use: Mention, scope: Scope) -> list[Mention]:
        """Return those of a scope's bindings that can run before the use."""
        is_deferred = not runs_on_import(use.context.scope[len(scope) :])
        if is_deferred or use.context.in_loop:
            return bindings
        return [
            binding
            for binding in bindings
            if binding.context.scope != scope or self._place(binding) < self._place(use)
        ]

    def _place(self, mention: Mention) -> Place:
        edits = self._symbols.edits
        brought_by = edits[mention.edit] if mention.edit is not None and mention.side == A else None
        moves = [edits[at] for at in mention.moves if self.undoes(at)]
        return (*place_of(mention.context.first - 1, brought_by, B, moves), mention.order)

    # Modules

    def _exists(self, source: Source) -> bool:
        whole = source.whole_file_edit
        return source.exists[A if whole is not None and self.undoes(whole) else B]

    def _is_there(self, module: str) -> bool:
        """A folder counts even without its files, as Python takes it for a namespace package."""
        sources = self._symbols.sources_of(module)
        return any(map(self._exists, sources)) or module in self._symbols.packages

    def _lacks_module(self, module: str) -> bool:
        return bool(self._symbols.sources_of(module)) and not self._is_there(module)

    def _closes_a_cycle(self, use: Mention) -> bool:
        return use.edit is not None and self._symbols.imports.closes_a_cycle(use, self._has)

    def _members(self, module: str, name: str) -> list[Mention]:
        """A package hides a file of the same name, so only the first source counts."""
        source = next(filter(self._exists, self._symbols.sources_of(module)), None)
        return self._present(source.find("bind", (), name) if source else ())

    def _lacks_member(self, module: str, name: str, use: Mention) -> bool:
        symbols = self._symbols
        sources = symbols.sources_of(module)
        if not (sources or module in symbols.packages):
            return False
        set_from_outside = filter(_is_foreign, symbols.attributes.get(name, ()))
        return not (
            any(one.node is not use.node for one in self._members(module, name))
            or self._is_there(f"{module}.{name}")
            or self._members(module, ANY_NAME)
            or self._members(module, "__getattr__")
            or not all(source.is_readable for source in sources)
            or any(map(self._has, set_from_outside))
        )

    def _meanings(self, node: ast.expr, use: Mention) -> list[_Meaning] | None:
        """Return all that a dotted name may stand for, or None if some of it is unknown."""
        if isinstance(node, ast.Name):
            return self._followed(self._bindings(node.id, use))
        if isinstance(node, ast.Attribute) and (module := self._module(node.value, use)):
            return self._meanings_in(module, node.attr)
        return None

    def _module(self, node: ast.expr, use: Mention) -> str:
        first, *others = set(self._meanings(node, use) or [""])
        return first if isinstance(first, str) and not others else ""

    def _meanings_in(self, module: str, name: str, depth: int = 0) -> list[_Meaning] | None:
        if self._members(module, ANY_NAME):
            return None
        # In a package, `from . import name` stands for the submodule.
        members = [one for one in self._members(module, name) if one.module != module]
        if members:
            return self._followed(members, depth + 1)
        return [f"{module}.{name}"] if self._is_there(f"{module}.{name}") else None

    def _followed(self, bindings: list[Mention] | None, depth: int = 0) -> list[_Meaning] | None:
        """Replace each import among the bindings by what it imports."""
        found: list[_Meaning] = []
        for binding in bindings or ():
            if isinstance(binding.node, ast.Import):
                found.append(binding.module)
            elif not isinstance(binding.node, ast.alias):
                found.append(binding)
            elif depth < _MOST_REEXPORTS and (
                more := self._meanings_in(binding.module, binding.node.name, depth)
            ):
                found += more
            else:
                return None
        return found or None

    # Attributes and calls

    def _lacks_attribute(self, use: Mention) -> bool:
        if module := self._module(use.node.value, use):
            return self._lacks_member(module, use.name, use)
        if self._symbols.source(use.path).find("probe", use.context.scope, use.name):
            return False
        return self._lacks_by_name(use, self._namesakes(use.node, use))

    def _lacks_by_name(self, use: Mention, definitions: Iterable[Mention]) -> bool:
        is_own = self._guesses and (use.kind, use.name) not in self._symbols.external
        return is_own and not any(map(self._has, definitions))

    def _namesakes(self, node: ast.Attribute, use: Mention) -> Iterable[Mention]:
        """Return the definitions that `node` may mean. On `self`, only related classes count."""
        symbols, own = self._symbols, class_of(use.context.scope)
        found = symbols.attributes.get(node.attr, ())
        if own and getattr(node.value, "id", "") in _SELF:
            return (one for one in found if _owner(one) in symbols.family(own) or _is_foreign(one))
        if isinstance(node.value, ast.Call) and last_name(node.value.func) == "super":
            bases = symbols.ancestors(own) - {own}
            return (one for one in found if _owner(one) in bases)
        return found

    def _follows_a_default(self, use: Mention) -> bool:
        """A field that is declared twice has the place of the first, and the last one's default."""
        if use.node.value:
            return False
        fields = self._present(self._symbols.source(use.path).find("field", use.context.scope, ""))
        defaults = {
            last_name(one.node.target): one.node.value for one in sorted(fields, key=self._place)
        }
        own = last_name(use.node.target)
        return not defaults[own] and any(map(defaults.get, takewhile(own.__ne__, defaults)))

    def _callees(self, call: ast.Call, use: Mention) -> Sequence[_Meaning]:
        callees = self._meanings(call.func, use)
        if callees is None and self._guesses and isinstance(call.func, ast.Attribute):
            return self._present(self._namesakes(call.func, use))
        return callees or ()

    def _unpacks_wrongly(self, use: Mention) -> bool:
        lengths = {
            tuple_length(one.node.value)
            for callee in self._callees(use.node.value, use)
            if isinstance(callee, Mention) and isinstance(callee.node, Function)
            for scope in [scope_of(callee.node, callee.context.scope)]
            for one in self._present(
                self._symbols.source(callee.path).find("return", scope, callee.name)
            )
        }
        return bool(lengths) and lengths.isdisjoint({None, tuple_length(use.node.targets[0])})

    def _refuses_call(self, use: Mention) -> bool:
        callees = self._callees(use.node, use)
        return bool(callees) and all(self._refuses(callee, use.node) for callee in callees)

    def _refuses(self, callee: _Meaning, call: ast.Call) -> bool:
        if isinstance(callee, str):
            return False
        node = callee.node
        is_wrapped = any(getattr(node, field, None) for field in ("decorator_list", "keywords"))
        if is_wrapped and not self._guesses:
            return False  # a decorator or a metaclass may change what it takes
        if isinstance(node, Function):
            is_method = bool(callee.context.scope) and not is_function(callee.context.scope)
            return not any(_takes(node.args, call, bound) for bound in {False, is_method})
        if not isinstance(node, ast.ClassDef):
            return False
        own = (*callee.context.scope, node.name)
        inits = self._present(self._symbols.source(callee.path).find("bind", own, "__init__"))
        if inits or not self._guesses:
            return bool(inits) and all(self._refuses(init, call) for init in inits)
        # It may be a dataclass, whose keywords are its fields and those of its bases.
        bases = self._symbols.ancestors(node.name)
        return not all(
            any(
                self._has(one)
                for one in self._symbols.keywords.get(name, ())
                if _class(one) in bases
            )
            for name in filter(None, (keyword.arg for keyword in call.keywords))
        )


def _class(mention: Mention) -> str:
    return class_of(mention.context.scope)


def _owner(definition: Mention) -> str:
    """Return the class whose instances get this attribute, or "" if that is not known."""
    target = getattr(definition.node, "value", None)
    is_own = definition.kind == "bind" or getattr(target, "id", "") in _SELF
    return _class(definition) if is_own else ""


def _is_foreign(definition: Mention) -> bool:
    """Return whether this sets an attribute of an object whose class is not known."""
    return definition.kind == "store" and not _owner(definition)


def _takes(signature: ast.arguments, call: ast.Call, is_bound: bool) -> bool:
    """Return whether the call can fit the signature, whatever its `*` and `**` hold."""
    placed = [parameter.arg for parameter in (*signature.posonlyargs, *signature.args)]
    count = is_bound + sum(not isinstance(argument, ast.Starred) for argument in call.args)
    named = {keyword.arg for keyword in call.keywords if keyword.arg}
    nameable = {parameter.arg for parameter in (*signature.args, *signature.kwonlyargs)}
    required = {name for name, default in parameters(signature) if default is None}
    is_open = count - is_bound + len(named) < len(call.args) + len(call.keywords)
    return (
        (count <= len(placed) or signature.vararg is not None)
        and (named <= nameable or signature.kwarg is not None)
        and (named & nameable).isdisjoint(placed[:count])
        and (is_open or required <= named.union(placed[:count]))
    )
