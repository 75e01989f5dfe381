"""Lists every place where one Python file defines or uses a name.

The standard `symtable` knows scopes too, but gives no lines. Lines are what ties a name to an
edit, so that one reading of each side serves for all their mixtures.
"""

import ast
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from stepdiff.search.edits.statements import Definition, Function

Scope = tuple[str, ...]  # such as ("Layer", "forward()"). The module's own is ().
Kind = Literal[
    "bind",  # defines a variable
    "global",
    "nonlocal",
    "store",  # defines an attribute
    "probe",  # asks whether an attribute exists
    "return",
    "name",  # this and the rest are uses
    "import",
    "attribute",
    "call",
    "keyword",
    "unpack",  # assigns a call's result to several names
    "field",  # an annotated name in a class, whose place matters in a dataclass
]
ANY_NAME = "*"  # bound by a star import, and by code that may define names as it runs

_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_DEFINES_AT_RUN_TIME = {"globals", "locals", "vars", "exec"}
# The functions that take an attribute's name as text, with that argument's position.
_NAMED_BY_TEXT: dict[str, tuple[Kind, int]] = {
    "setattr": ("store", 1),
    "register_buffer": ("store", 0),
    "register_parameter": ("store", 0),
    "add_module": ("store", 0),
    "hasattr": ("probe", 1),
    "getattr": ("probe", 1),
}


class Context(NamedTuple):
    """The statement that a mention stands in, and what lies around it. Lines count from 1."""

    scope: Scope = ()
    first: int = 0
    last: int = 0  # a compound statement ends with its header
    in_branch: bool = False  # under an `if`, a loop or an `except` of its own scope
    in_loop: bool = False  # so a later line may run before it
    is_caught: bool = False  # an error here may be handled
    is_optional: bool = False  # its statement may run without it, as with the `b` of `a or b`
    in_annotation: bool = False
    own_names: frozenset[str] = frozenset()  # of the lambdas and comprehensions around it


@dataclass(eq=False, slots=True)
class Mention:
    kind: Kind
    name: str
    node: Any
    context: Context
    order: int  # mentions are numbered as Python would evaluate them
    path: str
    module: str = ""  # where an import takes the name from, as an absolute dotted name
    # `Symbols` fills in the rest.
    side: int = 0
    edit: int | None = None  # None if both sides have it
    moves: tuple[int, ...] = ()  # the edits that move a definition around it
    may_run: bool = False
    surely_runs: bool = False


def is_function(scope: Scope) -> bool:
    return bool(scope) and scope[-1].endswith("()")


def runs_on_import(scope: Scope) -> bool:
    return not any(name.endswith("()") for name in scope)


def class_of(scope: Scope) -> str:
    return next((name for name in reversed(scope) if not name.endswith("()")), "")


def scope_of(node: Definition, outer: Scope) -> Scope:
    return (*outer, f"{node.name}()" if isinstance(node, Function) else node.name)


def last_name(node: ast.AST) -> str:
    """Return the `c` of `a.b.c`, or "" for an expression that ends in no name."""
    return getattr(node, "attr", "") or getattr(node, "id", "")


def tuple_length(node: ast.AST | None) -> int | None:
    """Return the length of a tuple that is written out, and None for anything else."""
    if isinstance(node, ast.Tuple) and not any(isinstance(one, ast.Starred) for one in node.elts):
        return len(node.elts)
    return None


def mentions_in(tree: ast.Module, path: str) -> list[Mention]:
    lister = _Lister(path)
    lister.block(tree.body, Context())
    return lister.found


class _Lister:
    def __init__(self, path: str) -> None:
        self.found: list[Mention] = []
        self._path = path

    def _add(self, kind: Kind, name: str, node: ast.AST, at: Context, module: str = "") -> None:
        self.found.append(Mention(kind, name, node, at, len(self.found), self._path, module))

    def block(self, statements: list[Any], outer: Context) -> None:
        for node in statements:
            body = getattr(node, "body", None)
            last = max(body[0].lineno - 1, node.lineno) if body else node.end_lineno
            # Lines cannot tell whether a statement ran if it shares one with its header.
            is_optional = node.lineno <= outer.last and outer.first > 0
            self._statement(
                node, outer._replace(first=node.lineno, last=last, is_optional=is_optional)
            )

    def _statement(self, node: Any, at: Context) -> None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._definition(node, at)
            case ast.Import() | ast.ImportFrom():
                self._import(node, at)
            case ast.Global() | ast.Nonlocal():
                for name in node.names:
                    self._add(
                        "global" if isinstance(node, ast.Global) else "nonlocal", name, node, at
                    )
            case ast.Assign():
                self._visit([node.value, *node.targets], at)
                if isinstance(node.value, ast.Call) and tuple_length(node.targets[0]):
                    self._add("unpack", last_name(node.value.func), node, at)
            case ast.Return():
                self._visit([node.value], at)
                self._add("return", at.scope[-1].removesuffix("()") if at.scope else "", node, at)
            case ast.AugAssign():
                self._use(node.target, at)
                self._visit([node.value], at)
                self._visit([node.target] if isinstance(node.target, ast.Name) else [], at)
            case ast.AnnAssign():
                self._visit([node.value, node.target], at)
                if not is_function(at.scope):
                    self._visit([node.annotation], at._replace(in_annotation=True))
                if at.scope and not is_function(at.scope):
                    self._add("field", "", node, at)
            case ast.Assert():
                self._visit([node.test], at)
                self._visit([node.msg], at._replace(is_optional=True))
            case ast.If():
                self._visit([node.test], at)
                self.block(node.body + node.orelse, at._replace(in_branch=True))
            case ast.For() | ast.AsyncFor() | ast.While():
                self._visit(
                    [getattr(node, field, None) for field in ("iter", "target", "test")], at
                )
                self.block(node.body + node.orelse, at._replace(in_branch=True, in_loop=True))
            case ast.With() | ast.AsyncWith():
                self._visit(node.items, at)
                managers = (ast.unparse(item.context_expr) for item in node.items)
                is_caught = at.is_caught or any("suppress" in text for text in managers)
                self.block(node.body, at._replace(is_caught=is_caught))
            case ast.Try() | ast.TryStar():
                self.block(node.body, at._replace(is_caught=at.is_caught or bool(node.handlers)))
                self.block(node.handlers + node.orelse, at._replace(in_branch=True))
                self.block(node.finalbody, at)
            case ast.ExceptHandler():
                self._visit([node.type], at)
                if node.name:
                    self._add("bind", node.name, node, at)
                self.block(node.body, at)
            case ast.Match():
                self._visit([node.subject], at)
                for case in node.cases:
                    self._visit([case.pattern, case.guard], at._replace(is_optional=True))
                    self.block(case.body, at._replace(in_branch=True, last=at.first))
            case _:
                self._visit(list(ast.iter_child_nodes(node)), at)

    def _definition(self, node: Definition, at: Context) -> None:
        self._visit(node.decorator_list, at)
        inner = Context(scope_of(node, at.scope), at.first, at.last)
        if isinstance(node, ast.ClassDef):
            self._visit([*node.bases, *(keyword.value for keyword in node.keywords)], at)
            inner = at._replace(scope=inner.scope)  # a class's body runs where it stands
        else:
            parameters = _parameters(node.args)
            self._visit([*node.args.defaults, *node.args.kw_defaults], at)
            annotations = [*(parameter.annotation for parameter in parameters), node.returns]
            self._visit(annotations, at._replace(in_annotation=True))
            for parameter in parameters:
                self._add("bind", parameter.arg, parameter, inner)
        self.block(node.body, inner)
        self._add("bind", node.name, node, at)

    def _import(self, node: ast.Import | ast.ImportFrom, at: Context) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                self._add("import", "", alias, at, alias.name)
                bound = alias.name if alias.asname else alias.name.partition(".")[0]
                self._add("bind", alias.asname or bound, node, at, bound)
            else:
                package = self._path.split("/")[: -node.level] if node.level else []
                module = ".".join([*package, *filter(None, [node.module])])
                self._add("import", alias.name.strip(ANY_NAME), alias, at, module)
                self._add("bind", alias.asname or alias.name, alias, at, module)

    def _visit(self, nodes: list[Any], at: Context) -> None:
        for node in nodes:
            match node:
                case ast.Name(ctx=ast.Store()):
                    self._add("bind", node.id, node, at)
                case ast.Attribute(ctx=ast.Store()):
                    self._visit([node.value], at)
                    self._add("store", node.attr, node, at)
                case ast.Name() | ast.Attribute():
                    self._use(node, at)
                case None | ast.Constant() | ast.Load():
                    pass
                case ast.Call():
                    self._call(node, at)
                case ast.BoolOp(values=[first, *rest]):
                    self._visit([first], at)
                    self._visit(rest, at._replace(is_optional=True))
                case ast.IfExp():
                    self._visit([node.test], at)
                    self._visit([node.body, node.orelse], at._replace(is_optional=True))
                case ast.Lambda():
                    names = at.own_names.union(one.arg for one in _parameters(node.args))
                    later = at._replace(is_optional=True, in_loop=True, own_names=names)
                    self._visit([node.body], later)
                case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                    self._comprehension(node, at)
                case ast.comprehension():
                    self._visit([node.iter, *node.ifs], at)
                case ast.MatchAs() | ast.MatchStar() | ast.MatchMapping():
                    if name := getattr(node, "name", None) or getattr(node, "rest", None):
                        self._add("bind", name, node, at)
                    self._visit(list(ast.iter_child_nodes(node)), at)
                case _:
                    self._visit(list(ast.iter_child_nodes(node)), at)

    def _use(self, node: ast.expr, at: Context) -> None:
        if isinstance(node, ast.Attribute):
            self._visit([node.value], at)
            self._add("attribute", node.attr, node, at)
        elif not isinstance(node, ast.Name):
            self._visit([node], at)
        elif node.id not in at.own_names:
            self._add("name", node.id, node, at)

    def _comprehension(self, node: _Comprehension, at: Context) -> None:
        targets = (one for loop in node.generators for one in ast.walk(loop.target))
        names = at.own_names.union(one.id for one in targets if isinstance(one, ast.Name))
        inner = at._replace(is_optional=True, in_loop=True, own_names=names)
        self._visit([node.generators[0].iter], at)
        self._visit(list(ast.iter_child_nodes(node)), inner)

    def _call(self, node: ast.Call, at: Context) -> None:
        self._visit([node.func, *node.args, *(keyword.value for keyword in node.keywords)], at)
        called = last_name(node.func)
        self._add("call", called, node, at)
        for keyword in node.keywords:
            if keyword.arg:
                self._add("keyword", keyword.arg, node, at)
        if called in _DEFINES_AT_RUN_TIME and (called == "exec" or not node.args):
            if called == "globals" or not is_function(at.scope):
                self._add("bind", ANY_NAME, node, at._replace(scope=()))
        elif called in _NAMED_BY_TEXT:
            kind, position = _NAMED_BY_TEXT[called]
            for name in _texts(node.args[position : position + 1]):
                self._add(kind, name, node, at)
        elif called == "add_argument":
            destination = [keyword.value for keyword in node.keywords if keyword.arg == "dest"]
            for flag in _texts(destination or node.args):
                self._add("store", flag.lstrip("-").replace("-", "_"), node, at)


def _parameters(arguments: ast.arguments) -> list[ast.arg]:
    return [node for node in ast.iter_child_nodes(arguments) if isinstance(node, ast.arg)]


def _texts(nodes: list[ast.expr]) -> list[str]:
    values = (node.value for node in nodes if isinstance(node, ast.Constant))
    return [value for value in values if isinstance(value, str)]
