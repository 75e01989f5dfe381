"""Follows branches and loops. Where the way cannot be known, every way is taken."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise, takewhile

from tree_sitter import Node

from stepdiff.read.launch.conditions import matches
from stepdiff.read.launch.state import Outcome, State, common, merged
from stepdiff.read.launch.syntax import parse_shell, text_of
from stepdiff.read.launch.values import UNKNOWN, as_if_unset, is_only_marks, marked_names, unknown
from stepdiff.read.launch.variables import Variables
from stepdiff.read.launch.words import changed_by

MAX_ROUNDS = 64  # of a loop that are followed one by one; after them, what it changes is unknown


class Flow(Variables):
    def __init__(self) -> None:
        super().__init__()
        self.landings: list[tuple[str, list[State]]] = []  # by keyword, the paths that jump there
        self.assumed_unset: set[str] = set()
        self.has_syntax_error = False

    def command(self, node: Node) -> Outcome:
        raise NotImplementedError

    def follow(self, script: str) -> Outcome:
        self.spend(len(script) // 20)
        root = parse_shell(script + "\n")
        self.has_syntax_error |= root.has_error
        return self.statement(root)

    def statement(self, node: Node) -> Outcome:
        self.spend()
        if not self.state.is_reached:
            return None
        match node.type:
            case "variable_assignment":
                self.assign(self.assignment(node))
                return None if re.search(r"\$\((?!\()|`", text_of(node)) else True
            case "command" | "declaration_command" | "unset_command":
                return self.command(node)
            case "list" | "negated_command":
                passed, failed = self._split([node])
                self._join([passed, failed])
                return passed.is_reached if passed.is_reached != failed.is_reached else None
            case "subshell":
                return self.in_subshell(partial(self._statements, node.children))
            case "pipeline":
                for part in node.named_children:
                    self.in_subshell(partial(self.statement, part))
            case "if_statement":
                self._if(node.children)
            case "case_statement":
                self._case(node)
            case "for_statement":
                self._for(node)
            case "while_statement":
                self._while(node)
            case "function_definition":
                self.state.functions[text_of(node.named_children[0])] = [node.named_children[-1]]
            case _:
                return self._statements(node.children)
        return None

    def _statements(self, nodes: Sequence[Node]) -> Outcome:
        outcome: Outcome = None
        for node, following in pairwise([*nodes, None]):
            if node and node.is_named and following and following.type == "&":
                self.in_subshell(partial(self.statement, node))
                outcome = True
            elif node and node.is_named:
                outcome = self.statement(node)
        return outcome

    def in_subshell(self, action: Callable[[], Outcome], state: State | None = None) -> Outcome:
        """Follow an action in a subshell or another process, which changes nothing here."""
        outer, landings = self.state, self.landings
        self.state = state or self._copy()
        self.landings = [(keyword, []) for keyword, _ in landings]
        outcome = action()
        has_jumped = self.state.exits != outer.exits or any(paths for _, paths in self.landings)
        self.state, self.landings = outer, landings
        return None if has_jumped else outcome

    def either(self, branches: Sequence[Callable[[], Outcome]]) -> Outcome:
        """Follow branches of which any one may be taken, and keep what they agree on."""
        before, ends, outcomes = self.state, [], []
        for branch in branches:
            self.state = before
            self.state = self._copy()
            outcomes.append(branch())
            ends.append(self.state)
        self._join(ends)
        return common(outcomes)

    @contextmanager
    def landing(self, keyword: str) -> Iterator[list[State]]:
        """Make the end of the block the place that `return`, `break` or `continue` jumps to."""
        paths: list[State] = []
        self.landings.append((keyword, paths))
        yield paths
        self.landings.pop()
        if paths:
            self._join([self.state, *paths])

    def jump(self, keyword: str, levels: int = 1) -> None:
        within = takewhile(
            lambda one: keyword == "return" or one[0] != "return", self.landings[::-1]
        )
        if targets := [paths for name, paths in within if name == keyword][:levels]:
            targets[-1].append(self._copy())
            self.state.is_reached = False

    def _copy(self, is_reached: bool = True) -> State:
        self.spend(len(self.state.variables) // 50)
        return self.state.copy(is_reached)

    def _join(self, states: list[State]) -> None:
        self.spend(len(states) * len(states[0].variables) // 50)
        self.state = merged(states)

    def _split(self, nodes: Sequence[Node]) -> tuple[State, State]:
        """Follow a condition, and return the states in which it has passed and has failed."""
        named = [node for node in nodes if node.is_named]
        self._statements(named[:-1])
        last = named[-1] if named else None
        if last and last.type == "negated_command":
            return self._split(last.children)[::-1]
        if last and last.type == "list":
            passed, failed = self._split(last.children[:1])
            is_and = any(child.type == "&&" for child in last.children)
            self.state = passed if is_and else failed
            then = self._split(last.named_children[-1:])
            if is_and:
                return then[0], merged([failed, then[1]])
            return merged([passed, then[0]]), then[1]
        outcome = self.statement(last) if last else None
        return self._copy(outcome is not False), self._copy(outcome is not True)

    def _if(self, nodes: list[Node]) -> None:
        clauses = [node for node in nodes if node.type in ("elif_clause", "else_clause")]
        own = [node for node in nodes if node not in clauses]
        condition = list(takewhile(lambda node: node.type != "then", own))
        self.state, failed = self._split(condition)
        self._statements(own[len(condition) :])
        taken, self.state = self.state, failed
        if clauses and clauses[0].type == "elif_clause":
            self._if(clauses[0].children + clauses[1:])
        elif clauses:
            self._statements(clauses[0].children)
        self._join([taken, self.state])

    def _case(self, node: Node) -> None:
        subject = node.child_by_field_name("value")
        value = self.value(text_of(subject)) if subject else unknown()
        self.assumed_unset.update(marked_names(value) if as_if_unset(value) != value else ())
        untested, falling, ends = self.state, self._copy(is_reached=False), []
        for item in (child for child in node.children if child.type == "case_item"):
            self.state = untested
            patterns = item.children_by_field_name("value")
            found = {matches(as_if_unset(value), self.pattern(text_of(one))) for one in patterns}
            entered = self._copy(found != {False})
            untested = self._copy(True not in found)
            self._join([entered, falling])
            self._statements([child for child in item.children if child not in patterns])
            ending = item.children[-1].type
            falling = self._copy(ending == ";&")
            if ending == ";;&":
                untested = merged([untested, self.state])
            elif ending != ";&":
                ends.append(self.state)
        self._join([untested, falling, *ends])

    def _for(self, node: Node) -> None:
        variable, body = node.child_by_field_name("variable"), node.child_by_field_name("body")
        if not (variable and body):
            return
        name, has_list = text_of(variable), any(child.type == "in" for child in node.children)
        written = list(map(text_of, node.children_by_field_name("value")))
        is_counted = "".join(written).startswith("((")
        counters = changed_by(written[0]) if is_counted else []
        values = [] if is_counted else self.fields(written if has_list else ['"$@"'])

        def one_round(value: str) -> None:
            if self.state.is_reached:
                self.set(name, [value])
                self.forget(counters)
                with self.landing("continue"):
                    self.statement(body)

        is_open = is_counted or node.children[0].type == "select" or any(map(_is_any_count, values))
        self.forget(counters)
        with self.landing("break"):
            if is_open:
                self._any_number_of_times(partial(one_round, unknown(name)))
            for value in [] if is_open else values:
                one_round(value)

    def _while(self, node: Node) -> None:
        *condition, body = node.named_children

        def one_round() -> None:
            going, ended = self._split(condition)[:: -1 if node.children[0].type == "until" else 1]
            if ended.is_reached:
                leaving.append(ended)
            self.state = going
            with self.landing("continue"):
                self.statement(body)

        with self.landing("break") as leaving:
            for _ in range(MAX_ROUNDS):
                if self.state.is_reached and not leaving:
                    one_round()
            self._any_number_of_times(one_round)
            self.state.is_reached &= not leaving  # what never ends is taken to be killed

    def _any_number_of_times(self, action: Callable[[], None]) -> None:
        """Repeat an action until the state settles, as it must: a round only makes less known."""
        before = None
        while self.state.is_reached and self.state != before:
            before = self._copy()
            action()
            self._join([before, self.state])


def _is_any_count(word: str) -> bool:
    """Return whether a word of a `for` loop may stand for no values, or for many."""
    return is_only_marks(word) or UNKNOWN in word or bool(re.search(r"[*?\[]", word))
