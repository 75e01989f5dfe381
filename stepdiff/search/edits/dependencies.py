"""Which edits need each other, as far as their names tell. Crashes teach a search the rest."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import PurePosixPath
from typing import NamedTuple

from stepdiff.search.edits.edits import A, B, Edit, Passage
from stepdiff.search.edits.statements import Definition, Function, Import, dumped, parameters
from stepdiff.search.suspects.coverage import Coverage, words_in

_OWN_SCOPE = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class _Name(NamedTuple):
    """A variable of a function or a module; with no scope, an attribute or a keyword."""

    name: str
    scope: ast.AST | None = None


class Ties:
    """Edits go by their place in the list. Only code that ran needs anything."""

    def __init__(self, edits: Sequence[Edit], coverage: Sequence[Coverage]) -> None:
        self._edits, self._coverage = edits, coverage
        self.needs: dict[int, set[int]] = defaultdict(set)  # undo these too, to undo that
        self.providers: set[int] = set()  # of a name that other edits use
        self._bound_in = cache(lambda scope: set(_bound(_contents(scope), scope)))
        self._words_of = cache(lambda file: words_in(file.lines))
        self._reached = {
            at: edit
            for at, edit in enumerate(edits)
            if any(map(Coverage.ran, coverage, edit.sides))
        }
        for side in (A, B):
            self._tie(side)
        self._tie_moves()

    def _tie_moves(self) -> None:
        """Half of a move would have a statement run twice, or never."""
        alike: dict[str, list[int]] = defaultdict(list)
        for at, edit in self._reached.items():
            old, new = (side.nodes for side in edit.sides)
            if bool(old) != bool(new) and not isinstance((old or new)[0], Definition | Import):
                alike[dumped(old or new)].append(at)
        for ats in alike.values():
            if sorted(bool(self._edits[at].sides[B].nodes) for at in ats) == [False, True]:
                self.needs[ats[0]].add(ats[1])
                self.needs[ats[1]].add(ats[0])

    def _tie(self, side: int) -> None:
        users: dict[_Name, set[int]] = defaultdict(set)
        for at, edit in self._reached.items():
            for name in self._used(edit.sides[side], self._coverage[side]):
                users[name].add(at)
        provided = set()
        for at, edit in self._reached.items():
            for name in self._new_names(edit, side):
                if (first := (name, edit.path, edit.sides[side].within[:1])) not in provided:
                    provided.add(first)
                    for user in users[name] - {at}:
                        if self._may_mean(self._edits[user], edit, name.name, side):
                            self.providers.add(at)
                            self.needs[at if side == B else user].add(user if side == B else at)
            for user in users[_Name(_changed_call(edit))] - {at}:
                self.needs[at].add(user)
                self.needs[user].add(at)

    def _new_names(self, edit: Edit, side: int) -> Iterator[_Name]:
        """Those that it binds on this side, and that nothing binds there on the other."""
        own, other = edit.sides[side], edit.sides[1 - side]
        if edit.is_whole_file and own.file.content is not None:
            yield _Name(_module(edit.path))
        if not own.file.tree:
            return
        scope = _scope(own)
        before = self._bound_in(_scope(other)) if other.file.tree else set()
        in_class = self._bound_in(other.within[0]) if other.within else set()
        variables = {name.name for name in before if name.scope}
        for name in _bound(own.nodes, scope):
            if name.name not in variables if name.scope else name not in before | in_class:
                yield name
                if name.scope and (edit.is_signature or isinstance(scope, ast.Module)):
                    yield _Name(name.name)  # to be passed by keyword, or imported

    def _may_mean(self, user: Edit, provider: Edit, name: str, side: int) -> bool:
        """A name that the user's file had all along most likely stands for something else."""
        if user.path == provider.path or name not in self._words_of(user.sides[1 - side].file):
            return True
        imports = (node for node in user.sides[side].nodes if isinstance(node, Import))
        return _module(provider.path) in words_in(map(ast.unparse, imports))

    def _used(self, passage: Passage, coverage: Coverage) -> Iterator[_Name]:
        # A passage that did not run may well run in the place of one that did.
        everything, waiting = not coverage.ran(passage), list(passage.nodes)
        while waiting:
            node = waiting.pop()
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Store):
                yield from (_Name(node.id, scope) for scope in (_scope(passage), passage.file.tree))
            elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Store):
                yield _Name(node.attr)
            elif isinstance(node, ast.AugAssign):
                yield _Name(getattr(node.target, "id", ""), _scope(passage))
                yield _Name(getattr(node.target, "attr", "?"))
            elif isinstance(node, ast.keyword) and node.arg:
                yield _Name(node.arg)
            elif isinstance(node, Import):
                yield from map(_Name, words_in([ast.unparse(node)]))
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
                yield _Name(f"{ast.unparse(node.func).rpartition('.')[2]}()")
            waiting += [
                child
                for child in ast.iter_child_nodes(node)
                if everything
                or not isinstance(child, ast.stmt)
                or coverage.ran_node(passage.file.path, child)
            ]


def _scope(passage: Passage) -> ast.AST | None:
    """Its outermost function, or else its class or module."""
    functions = (node for node in passage.within if isinstance(node, Function))
    return next(functions, passage.within[-1] if passage.within else passage.file.tree)


def _contents(scope: ast.AST | None) -> list[ast.AST]:
    return list(ast.iter_child_nodes(scope)) if scope else []


def _bound(nodes: Iterable[ast.AST], scope: ast.AST | None) -> Iterator[_Name]:
    """What a class binds are attributes."""
    home = None if isinstance(scope, ast.ClassDef) else scope
    waiting = [(node, True) for node in nodes]
    while waiting:
        node, is_own = waiting.pop()
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield _Name(node.attr)
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "add_argument":
            flags = (ast.unparse(flag) for flag in node.args)
            yield from (_Name(word) for word in words_in(flags) if "_" in word)
        elif is_own and isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield _Name(node.id, home)
        elif is_own and isinstance(node, ast.arg):
            yield _Name(node.arg, home)
        elif is_own and isinstance(node, ast.alias):
            yield _Name((node.asname or node.name).partition(".")[0], home)
        elif is_own and isinstance(node, Definition):
            yield _Name(node.name, home)
        is_own = is_own and not isinstance(node, Definition | _OWN_SCOPE)
        if is_own or not isinstance(scope, ast.Module):
            waiting += [(child, is_own) for child in ast.iter_child_nodes(node)]


def _changed_call(edit: Edit) -> str:
    """How a function is called, if its callers have to change with its signature."""
    if not (edit.is_signature and isinstance(function := edit.scope[-1], Function)):
        return "?()"
    required = [
        [name for name, default in parameters(node) if default is None]
        for side in edit.sides
        for node in side.nodes
        if isinstance(node, ast.arguments)
    ]
    called = edit.scope[-2:][0] if function.name == "__init__" else function
    return f"{called.name if required[A] != required[B] else '?'}()"


def _module(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem == "__init__" else file.stem
