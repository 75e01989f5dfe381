"""Follows a script's syntax tree to the commands it would start. Nothing is ever run."""

import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from stepdiff.read.launch_tests import decide, negated, words_of_test
from stepdiff.read.launch_values import (
    arithmetic,
    as_if_unset,
    marked_names,
    named_after,
    shown,
    unknown,
)
from stepdiff.read.launch_words import Words, text_of

_BASH = Language(tree_sitter_bash.language())
_SHELLS = ("bash", "sh", "zsh")
Outcome = bool | None  # None: it cannot be known without running something


class Shell(Words):
    def __init__(self) -> None:
        super().__init__()
        self.commands: list[list[str]] = []
        self.functions: dict[str, Node] = {}
        self.assumed_unset: set[str] = set()
        self.sourced: list[str] = []
        self.has_syntax_error = False

    def follow(self, script: str) -> None:
        self.spend(len(script) // 20)
        root = Parser(_BASH).parse(script.encode()).root_node
        self.has_syntax_error |= root.has_error
        self._statement(root)

    def output_of(self, substitution: Node) -> str:
        if len(substitution.named_children) != 1:
            return unknown()
        [statement] = substitution.named_children
        if re.match(r"cat\s*<<", text_of(statement)):
            return self._here_text(statement)
        match self._words(statement) if statement.type == "command" else []:
            case ["echo", *words]:
                return " ".join(words)
            case ["expr", *words]:
                return arithmetic(" ".join(words), self.scalar)
        return unknown()

    def _statements(self, nodes: Sequence[Node]) -> Outcome:
        outcome: Outcome = None
        for node in nodes:
            if node.is_named and node.type != "comment":
                outcome = self._statement(node)
        return outcome

    def _statement(self, node: Node) -> Outcome:
        self.spend()
        match node.type:
            case "variable_assignment":
                self._assign(node)
                return True
            case "command":
                return self._command(node)
            case "test_command" | "compound_statement" if text_of(node).startswith("(("):
                return self._calculation(self._arithmetic_text(node))
            case "test_command":
                return decide(words_of_test(node, self), self.assumed_unset)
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
            case "redirected_statement" if found := re.match(
                r"(?:IFS=\S* )?read .*?(\w+)\s*<<", text_of(node)
            ):
                self.variables[found[1]] = [self._here_text(node)]
            case "redirected_statement":
                return self._statements(node.children[:1])
            case _ if node.type == "while_statement" and re.search(
                r"getopts|\$[#1]", text_of(node.children[1])
            ):
                pass  # it parses the script's own arguments, and there are none
            case _:
                return self._statements(node.children)
        return None

    def _assign(self, node: Node) -> None:
        target, value = node.children[0], node.child_by_field_name("value")
        name = text_of(target).partition("[")[0]
        appends = any(child.type == "+=" for child in node.children)
        old = self.variables.get(name, []) if appends or target.type == "subscript" else []
        if value is not None and value.type == "array":
            elements = [child for child in value.named_children if child.type != "comment"]
            new = old + self.fields(elements)
        else:
            text = self.value(value) if value is not None else ""
            if target.type == "subscript":
                new = _with_element(old, text_of(target), text, name)
            else:
                new = ["".join(old[:1]) + text, *old[1:]]
        self.spend(len(new) // 50)
        self.variables[name] = [named_after(name, word) for word in new]

    def _words(self, command: Node) -> list[str]:
        skipped = ("variable_assignment", "comment", "file_redirect", "herestring_redirect")
        return self.fields([child for child in command.children if child.type not in skipped])

    def _command(self, node: Node) -> Outcome:
        words = self._words(node)
        for child in node.children:
            if child.type == "variable_assignment":
                self._assign(child)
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
        elif name == "eval":
            self.follow(" ".join(rest))
        elif name not in ("echo", "printf"):
            self._start(words)
        return None

    def _start(self, words: list[str]) -> None:
        """srun, docker and ssh often hand the real command to another shell, as one string."""
        for at, word in enumerate(words[1:-1], 1):
            if re.fullmatch(r"-[a-z]*c", word) and any(
                earlier.rpartition("/")[2] in _SHELLS for earlier in words[max(0, at - 3) : at]
            ):
                return self.follow(" ".join(words[at + 1 :]))
        if words and re.search(r"\.py\s+--", words[-1]):
            return self.follow(words[-1])
        self.commands.append(words)

    def _arithmetic_text(self, node: Node) -> str:
        return re.sub(r"\$\{?(\w+)\}?", r"\1", text_of(node)[2:-2])

    def _calculation(self, text: str) -> Outcome:
        if step := re.fullmatch(r"\s*(\w+)\s*(?:([-+*/]?)=(?!=)(.*)|([-+])\4\s*)", text, re.DOTALL):
            sign, amount = step[2] or step[4], step[3] or "1"
            result = arithmetic(f"{step[1]} {sign} ({amount})" if sign else amount, self.scalar)
            self.variables[step[1]] = [named_after(step[1], result)]
        else:
            result = arithmetic(text, self.scalar)
        return None if marked_names(result) else result != "0"

    def _here_text(self, node: Node) -> str:
        for redirect in node.children:
            for child in redirect.children:
                if child.type == "heredoc_body":
                    return self.here_document(child).strip()
        return unknown()

    def _list(self, node: Node) -> Outcome:
        left = self._statement(node.children[0])
        goes_on = any(child.type == "&&" for child in node.children)
        right = node.named_children[-1]
        if left is None and node.children[0].type == "test_command":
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
        value = self.value(subject) if subject else unknown()
        known = as_if_unset(value)
        branches = []
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            body = partial(self._statements, [n for n in item.children if n not in patterns])
            if marked_names(known):
                branches.append(body)
            elif any(fnmatchcase(known, self.value(pattern)) for pattern in patterns):
                branches.append(body)
                break
        self.assumed_unset.update(marked_names(value))
        self._either(branches)

    def _for(self, node: Node) -> None:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if variable and body:
            for value in self.fields(node.children_by_field_name("value")):
                name = text_of(variable)
                self.variables[name] = [
                    unknown(name) if ".." in value else named_after(name, value)
                ]
                self._statement(body)

    def _either(self, branches: Sequence[Callable[[], object]]) -> None:
        """Follows every branch. A variable stays known as far as they agree on it."""
        before, results = self.variables, []
        for branch in branches:
            self.spend(len(before) // 20)
            self.variables = dict(before)
            branch()
            results.append(self.variables)
        self.variables = dict(before)
        for name in {name for result in results for name in result}:
            self.variables[name] = _agreed(name, [result.get(name, []) for result in results])


def _agreed(name: str, values: list[list[str]]) -> list[str]:
    if all(value == values[0] for value in values):
        return values[0]
    is_array = any(len(value) > 1 for value in values)
    words = values if is_array else ["".join(value).split() for value in values]
    agreeing = takewhile(lambda column: len(set(column)) == 1, zip(*words, strict=False))
    common = [*(column[0] for column in agreeing), unknown(name)]
    return common if is_array else [" ".join(common)]


def _with_element(old: list[str], target: str, value: str, name: str) -> list[str]:
    index = re.search(r"\[(\d{1,9})\]", target)
    if not index or int(index[1]) > len(old):
        return [unknown(name)]
    return [*old[: int(index[1])], value, *old[int(index[1]) + 1 :]]
