"""YAML or JSON as plain containers of text. No tag is ever acted on."""

import yaml

MAX_NODES = 100_000  # with aliases written out
MAX_DEPTH = 50

Tree = dict[str, "Tree"] | list["Tree"] | str


class _TooLarge(Exception):
    pass


def tree_of(text: str) -> Tree | None:
    try:
        return parse_tree(text)
    except ValueError:
        return None


def parse_tree(text: str) -> Tree:
    """Values stay as written: YAML would make 1e-4 a string, and 0:30 a number."""
    try:
        documents = list(yaml.compose_all(text.expandtabs(4), yaml.SafeLoader))
        return _Walk().tree(documents[0], 0) if documents else ""
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ValueError(f"not valid YAML at line {line} ({error.problem})") from error
    except yaml.YAMLError as error:
        raise ValueError("not valid YAML: it holds control characters") from error
    except (_TooLarge, RecursionError) as error:
        raise ValueError(f"more than {MAX_NODES:,} values or {MAX_DEPTH} levels") from error


class _Walk:
    def __init__(self) -> None:
        self.nodes = 0

    def tree(self, node: yaml.Node, depth: int) -> Tree:
        self.nodes += 1 + len(node.value) // 100
        if self.nodes > MAX_NODES or depth > MAX_DEPTH:
            raise _TooLarge
        if isinstance(node, yaml.ScalarNode):
            return "null" if node.tag.endswith(":null") else node.value
        if isinstance(node, yaml.SequenceNode):
            return [self.tree(item, depth + 1) for item in node.value]
        own = {str(self.tree(key, depth + 1)): self.tree(v, depth + 1) for key, v in node.value}
        bases = own.pop("<<", [])
        inherited: dict[str, Tree] = {}
        for base in reversed(bases) if isinstance(bases, list) else [bases]:
            inherited |= base if isinstance(base, dict) else {}
        return inherited | own
