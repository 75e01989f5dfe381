"""YAML or JSON as plain containers of text. No tag is ever acted on."""

from collections.abc import Iterator

import yaml

from stepdiff.records.launch import Value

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


def leaves_of(tree: Tree, name: str = "") -> Iterator[tuple[str, Value]]:
    """Named as an override on a command line would name them."""
    if isinstance(tree, str):
        yield name, tree
    elif isinstance(tree, list) and all(isinstance(item, str) for item in tree):
        yield name, list(map(str, tree)) or "[]"
    elif isinstance(tree, dict) and tree.keys() == {"_target_", "_call_"}:
        yield name, str(tree["_target_"])  # how Bridge saves a dtype or a function
    elif isinstance(tree, dict) and {"_target_", "_name_"} <= tree.keys():
        yield name, str(tree["_name_"])  # and a member of an enumeration
    elif isinstance(tree, dict) and "value" in tree and tree.keys() <= {"value", "desc"}:
        yield from leaves_of(tree["value"], name)  # how Weights & Biases saves each setting
    else:
        for key, branch in tree.items() if isinstance(tree, dict) else enumerate(tree):
            if key != "_wandb":
                yield from leaves_of(branch, f"{name}.{key}" if name else str(key))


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
