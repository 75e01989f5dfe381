"""Follows the ways in which a script sets a variable. Any other way makes it unknown."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tree_sitter import Node

from stepdiff.read.launch.state import Variable
from stepdiff.read.launch.syntax import text_of
from stepdiff.read.launch.values import marked_names, unknown, with_element
from stepdiff.read.launch.words import Words

_DECLARED = re.compile(r"([A-Za-z_]\w*)(\[.*?\])?(?:(\+?)=(.*))?", re.DOTALL)
_FILE_PATTERN = re.compile(r"/.*[*?]|\*[./]|^\*$")


class Assignment(NamedTuple):
    name: str
    value: str | list[str] | None  # None declares the name alone
    subscript: str = ""
    appends: bool = False


class Variables(Words):
    def __init__(self) -> None:
        super().__init__()
        self.depth = 0  # of calls to functions
        self.notes: list[str] = []

    def assignment(self, node: Node) -> Assignment:
        name, bracket, index = text_of(node.children[0]).partition("[")
        written = node.child_by_field_name("value")
        value: str | list[str]
        if written is not None and written.type == "array":
            elements = list(map(text_of, written.named_children))
            value = self.fields(elements)
            has_indices = any(re.match(r"\[[^\]]*\]\+?=", element) for element in elements)
            lists_files = any(map(_FILE_PATTERN.search, value)) and not value[0].startswith("-")
            value = [unknown(name)] if has_indices or lists_files else value
        else:
            value = self.value(text_of(written)) if written is not None else ""
        return Assignment(name, value, bracket + index, node.children[1].type == "+=")

    def assign(self, assignment: Assignment) -> None:
        name, value, subscript, appends = assignment
        old = self.state.variables.get(name, Variable([])).values
        if isinstance(value, list):
            self.set(name, old + value if appends else value)
        elif value is not None and subscript:
            self.set(
                name, [unknown(name)] if appends else with_element(old, subscript, value, name)
            )
        elif value is not None:
            self.set(name, ["".join(old[:appends]) + value, *old[1:]])

    @contextmanager
    def for_one_command(self, assignments: Sequence[Node]) -> Iterator[None]:
        before: dict[str, Variable | None] = {}
        for assignment in map(self.assignment, assignments):
            before.setdefault(assignment.name, self.state.variables.get(assignment.name))
            self.assign(assignment)
            self._change(assignment.name, exported=True)
        during = {name: self.state.variables[name] for name in before}
        yield
        for name, variable in before.items():  # bash keeps some changes that a function makes
            is_kept = self.state.variables.get(name) == during[name]
            self.state.put(name, variable if is_kept else Variable([unknown(name)], None))

    @contextmanager
    def in_function(self, arguments: list[str]) -> Iterator[None]:
        outer = self.state.positional
        self.state.positional = arguments if outer is not None else arguments or None  # `main "$@"`
        self.depth += 1
        yield
        for key in [key for key in self.state.shadowed if key[0] == self.depth]:
            self.state.put(key[1], self.state.shadowed.pop(key))
        self.depth -= 1
        self.state.positional = outer

    def declare(self, keyword: str, written: Sequence[Node]) -> None:
        """Follow `export`, `local` and the like, which expand every word before they set any."""
        options, assignments = "", []
        for node in written:
            if node.type == "variable_assignment":
                assignments.append(self.assignment(node))
                continue
            for word in self.fields([text_of(node)]):
                if word.startswith(("-", "+")):
                    options += word
                elif found := _DECLARED.fullmatch(word):
                    assignments.append(Assignment(found[1], found[4], found[2], bool(found[3])))
                elif marked_names(word):
                    self.notes.append(f"`{keyword}` is given unknown names, and may set any value")
        if set(options) & set("fFp") or (keyword == "local" and not self.depth):
            return
        for assignment in assignments:
            self._declare(keyword, options, assignment)

    def _declare(self, keyword: str, options: str, assignment: Assignment) -> None:
        name, key = assignment.name, (self.depth, assignment.name)
        is_local = self.depth and keyword not in ("export", "readonly")
        if is_local and "g" in options:
            for hidden in [hidden for hidden in self.state.shadowed if hidden[1] == name]:
                self.state.shadowed[hidden] = Variable([unknown(name)], None)
                assignment = Assignment(name, unknown(name))
        elif is_local and key not in self.state.shadowed:
            outer = self.state.shadowed[key] = self.state.variables.get(name)
            if not outer or outer.kind != "readonly":
                self.state.put(name, Variable([], outer.exported if outer else False))
        self.assign(assignment)
        if keyword == "export" or "x" in options:
            self._change(name, exported="+" not in options and "n" not in options)
        if keyword != "export" and set(options) & set("iAnlu"):
            refers_to = [assignment.value] if "n" in options else []
            for changed in (name, *filter(None, refers_to)):
                self._change(str(changed), kind="unfollowed")
        elif keyword == "readonly" or "r" in options:
            self._change(name, kind="readonly")

    def _change(self, name: str, **attributes: object) -> None:
        variable = self.state.variables.get(name) or Variable(self.lookup(name))
        self.state.put(name, variable._replace(**attributes))  # type: ignore[arg-type]

    def unset(self, words: list[str]) -> None:
        for word in words:
            name = word.partition("[")[0]
            kind = self.state.variables.get(name, Variable([])).kind
            is_callers = any((depth, name) in self.state.shadowed for depth in range(self.depth))
            if "-f" in words:
                self.state.functions.pop(name, None)
            elif name != word or kind != "plain" or is_callers:
                self._change(name, kind="unfollowed")
            elif name.isidentifier():
                self.state.put(name, Variable([]))

    def forget(self, words: Sequence[str]) -> None:
        for name in (word.partition("[")[0] for word in words):
            if name.isidentifier():
                self.set(name, [unknown(name)])

    def read(self, words: list[str], text: str, separators: str) -> None:
        """Follow the `read` builtin if it plainly splits known text. Otherwise forget its names."""
        names = [word for word in words if word.isidentifier()]
        options = " ".join(word for word in words if word not in names)
        is_plain = re.fullmatch(r"(-[ra]+ ?)*(-[ra]*d )?", options) and len(separators.strip()) < 2
        text = text if "d" in options else text.partition("\n")[0]
        separator = separators.strip() or None
        is_mixed = separator and (separator != separators or text.endswith(separator))
        is_split = len(names) > 1 or "a" in options
        is_known = not marked_names(separators + text if is_split else separators)
        if not is_plain or is_mixed or not is_known or ("\\" in text and "r" not in options):
            self.forget(names)
        elif "a" in options and names:
            self.set(names[0], text.split(separator) if separators else [text])
        else:
            values = text.strip().split(separator, len(names) - 1) if separators else [text]
            for name, value in zip(names, values + [""] * len(names), strict=False):
                self.set(name, [value])
