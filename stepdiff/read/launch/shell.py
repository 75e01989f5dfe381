"""Follows a script's syntax tree to the commands it would start. Nothing is ever run."""

import posixpath
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from tree_sitter import Node

from stepdiff.read.launch.conditions import decide, negated
from stepdiff.read.launch.quoting import HERE
from stepdiff.read.launch.syntax import parse_shell, text_of
from stepdiff.read.launch.values import (
    UNKNOWN,
    UNSET,
    agreed,
    arithmetic,
    as_if_unset,
    marked_names,
    named_after,
    shown,
    unknown,
    unset,
    with_element,
)
from stepdiff.read.launch.words import Words

_SHELLS = ("bash", "sh", "zsh")
Outcome = bool | None  # None: it cannot be known without running something


class Command(NamedTuple):
    words: list[str]
    environment: dict[str, str]  # what it inherits from the script
    directory: str


class Shell(Words):
    def __init__(self) -> None:
        super().__init__()
        self.commands: list[Command] = []
        self.exported: set[str] = set()
        self.exports_all = False
        self.directory = ""
        self.functions: dict[str, Node] = {}
        self.assumed_unset: set[str] = set()
        self.sourced: list[str] = []
        self.has_syntax_error = False

    def follow(self, script: str) -> None:
        self.spend(len(script) // 20)
        root = parse_shell(script)
        self.has_syntax_error |= root.has_error
        self._statement(root)

    def output_of(self, command: str) -> str:
        if re.fullmatch(r"\s*pwd( -[LP])?\s*", command):
            return self.scalar("PWD")
        if not re.match(r"\s*(echo|expr|cat)\b", command):
            return unknown()
        self.spend(len(command) // 20)
        statements = parse_shell(command + "\n").named_children
        if len(statements) != 1:
            return unknown()
        node, *redirections = _redirected(statements[0])
        written = node.children + redirections
        match self._words(written) if node.type == "command" else []:
            case ["cat"]:
                return self._input(written)
            case ["echo", *words]:
                return " ".join(words)
            case ["expr", *words]:
                return arithmetic(" ".join(words), self.scalar)
        return unknown()

    def _statements(self, nodes: Sequence[Node]) -> Outcome:
        outcome: Outcome = None
        for node in nodes:
            if node.is_named:
                outcome = self._statement(node)
        return outcome

    def _statement(self, node: Node) -> Outcome:
        self.spend()
        node, *redirections = _redirected(node)
        match node.type:
            case "variable_assignment":
                self._assign(node)
                return True
            case "declaration_command" if re.match(r"export\s|\w+\s+-\w*x", text_of(node)):
                self._statements(node.children)
                self.exported |= {_name_in(child) for child in node.named_children}
            case "command" if text_of(node).startswith("(("):
                return self._calculation(re.sub(r"\$\{?(\w+)\}?", r"\1", text_of(node)[2:-2]))
            case "command" if text_of(node).startswith("[[ "):
                test = [self.value(text_of(child)) for child in node.children[1:-1]]
                return decide(test, self.assumed_unset)
            case "command":
                return self._command(node, node.children + redirections)
            case "negated_command":
                return negated(self._statements(node.children))
            case "list":
                return self._list(node)
            case "if_statement":
                self._if(node.children)
            case "case_statement":
                self._case(node)
            case "for_statement":
                self._for(node)
            case "function_definition":
                self.functions[text_of(node.named_children[0])] = node.named_children[-1]
            case "unset_command":
                for child in node.named_children:
                    self.variables[text_of(child)] = []
            case "while_statement" if re.search(r"getopts|\$[#1]", text_of(node.children[1])):
                pass  # it parses the script's own arguments, and there are none
            case _:
                return self._statements(node.children)
        return None

    def _assign(self, node: Node) -> None:
        target, value = node.children[0], node.child_by_field_name("value")
        name = _name_in(target)
        appends = any(child.type == "+=" for child in node.children)
        old = self.variables.get(name, []) if appends or target.type == "subscript" else []
        if value is not None and value.type == "array":
            new = old + self.fields(list(map(text_of, value.named_children)))
        else:
            text = self.value(text_of(value)) if value is not None else ""
            if target.type == "subscript":
                new = with_element(old, text_of(target), text, name)
            else:
                new = ["".join(old[:1]) + text, *old[1:]]
        self.spend(len(new) // 50)
        if self.exports_all:
            self.exported.add(name)
        self.variables[name] = [named_after(name, word) for word in new]

    def _words(self, written: list[Node]) -> list[str]:
        nodes = []
        for node in written:
            if node.type == "file_redirect":  # the parser takes words after `> file` for more files
                nodes += node.children_by_field_name("destination")[1:]
            elif node.type != "variable_assignment":
                nodes.append(node)
        return self.fields(list(map(text_of, nodes)))

    def _command(self, node: Node, written: list[Node]) -> Outcome:
        assigned = []
        for child in node.children:  # first, as the parser may put earlier lines' assignments here
            if child.type == "variable_assignment":
                self._assign(child)
                if child.start_point.row == node.end_point.row:
                    assigned.append(_name_in(child))
        words = self._words(written)
        name, rest = "".join(words[:1]), words[1:]
        if name in self.functions:
            outer, self.positional = self.positional, rest
            self._statement(self.functions[name])
            self.positional = outer
        elif name in ("true", ":", "false"):
            return name != "false"
        elif name in ("test", "["):
            return decide([word for word in rest if word != "]"], self.assumed_unset)
        elif name == "let":
            self._calculation(" ".join(rest))
        elif name == "shift" and self.positional:
            self.positional = self.positional[1:]
        elif name in ("source", "."):
            self.sourced += [shown(word) for word in rest[:1]]
        elif name in ("cd", "pushd") and rest:
            self._change_directory(rest[-1])
        elif name == "set" and re.match(r"-[a-z]*a|\+a|[-+]o allexport", " ".join(rest)):
            self.exports_all = rest[0][0] == "-"
        elif name == "eval":
            self.follow(" ".join(rest))
        elif name == "read":
            self._read(rest, self._input(written), self.scalar("IFS") if "IFS" in assigned else " ")
        elif name in (*_SHELLS, "sbatch", "ssh", "cat") and ".py" in (job := self._input(written)):
            self.follow(job + "\n")  # written inline
        elif name not in ("echo", "printf"):
            self._start(words, set(assigned))  # `X=1 command` exports X
        return None

    def _change_directory(self, target: str) -> None:
        """`$PWD` is unknown only as far as the folder that the script is started in."""
        start = unset("PWD")
        if target.startswith(start):
            self.directory, target = "", target.removeprefix(start).lstrip("/")
        self.directory = posixpath.join(self.directory, target)[-4096:]
        is_relative = not self.directory.startswith(("/", "~", UNSET, UNKNOWN))
        self.variables["PWD"] = [f"{start}/{self.directory}" if is_relative else self.directory]

    def _start(self, words: list[str], own_variables: set[str]) -> None:
        """srun, docker and ssh often hand the real command to another shell, as one string."""
        for at, word in enumerate(words[1:-1], 1):
            if re.fullmatch(r"-[a-z]*c", word) and any(
                earlier.rpartition("/")[2] in _SHELLS for earlier in words[max(0, at - 3) : at]
            ):
                return self.follow(" ".join(words[at + 1 :]))
        if words and re.search(r"\.py\s+--", words[-1]):
            return self.follow(words[-1])
        names = sorted((self.exported | own_variables) & self.variables.keys())
        self.spend(len(names) // 20)
        inherited = {name: self.variables[name][0] for name in names if self.variables[name]}
        self.commands.append(Command(words, inherited, self.directory))

    def _calculation(self, text: str) -> Outcome:
        if step := re.fullmatch(r"\s*(\w+)\s*(?:([-+*/]?)=(?!=)(.*)|([-+])\4\s*)", text, re.DOTALL):
            sign, amount = step[2] or step[4], step[3] or "1"
            result = arithmetic(f"{step[1]} {sign} ({amount})" if sign else amount, self.scalar)
            self.variables[step[1]] = [named_after(step[1], result)]
        else:
            result = arithmetic(text, self.scalar)
        return None if marked_names(result) else result != "0"

    def _input(self, written: list[Node]) -> str:
        """What a here-string or a here-document gives a command."""
        for child in written:
            for source in map(text_of, child.children_by_field_name("destination")):
                if source.startswith(HERE):
                    return self.value(source.removeprefix(HERE)).strip()
        return unknown()

    def _read(self, words: list[str], text: str, separator: str) -> None:
        names = [word for word in words if word.isidentifier()]
        if marked_names(text):
            self.variables.update((name, [unknown(name)]) for name in names)
        elif any(re.fullmatch(r"-\w*a", word) for word in words):
            self.variables.update((name, text.split(separator.strip() or None)) for name in names)
        else:
            values = text.split(separator.strip() or None, len(names) - 1) + [""] * len(names)
            self.variables.update(zip(names, ([value] for value in values), strict=False))

    def _list(self, node: Node) -> Outcome:
        left = self._statement(node.children[0])
        goes_on = any(child.type == "&&" for child in node.children)
        right = node.named_children[-1]
        if left is None and text_of(node.children[0]).startswith(("[", "test ", "((")):
            self._either([partial(self._statement, right), lambda: None])
            return None
        # A command such as `cd` is taken to succeed.
        return self._statement(right) if (left is not False) == goes_on else left

    def _if(self, nodes: list[Node]) -> None:
        clauses = [node for node in nodes if node.type in ("elif_clause", "else_clause")]
        own = [node for node in nodes if node not in clauses]
        condition = list(takewhile(lambda node: node.type != "then", own))
        taken = partial(self._statements, own[len(condition) :])

        def otherwise() -> None:
            if clauses and clauses[0].type == "elif_clause":
                self._if(clauses[0].children + clauses[1:])
            elif clauses:
                self._statements(clauses[0].children)

        outcome = self._statements(condition)
        if outcome is None:
            self._either([taken, otherwise])
        else:
            (taken if outcome else otherwise)()

    def _case(self, node: Node) -> None:
        subject = node.child_by_field_name("value")
        value = self.value(text_of(subject)) if subject else unknown()
        known = as_if_unset(value)
        branches = []
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            body = partial(self._statements, [n for n in item.children if n not in patterns])
            if marked_names(known):
                branches.append(body)
            elif any(fnmatchcase(known, self.value(text_of(one))) for one in patterns):
                branches.append(body)
                break
        self.assumed_unset.update(marked_names(value))
        self._either(branches)

    def _for(self, node: Node) -> None:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable and body:
            for value in self.fields(list(map(text_of, node.children_by_field_name("value")))):
                name = text_of(variable)
                self.variables[name] = [
                    unknown(name) if ".." in value else named_after(name, value)
                ]
                self._statement(body)

    def _either(self, branches: Sequence[Callable[[], object]]) -> None:
        before, results = self.variables, []
        for branch in branches:
            self.spend(len(before) // 20)
            self.variables = dict(before)
            branch()
            results.append(self.variables)
        self.variables = dict(before)
        for name in {name for result in results for name in result}:
            self.variables[name] = agreed(name, [result.get(name, []) for result in results])


def _redirected(statement: Node) -> list[Node]:
    """The statement itself, and then its redirections."""
    return statement.children if statement.type == "redirected_statement" else [statement]


def _name_in(assignment: Node) -> str:
    return re.split(r"[\[+=]", text_of(assignment), maxsplit=1)[0]
