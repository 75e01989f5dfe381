"""Parses a script's structure with tree-sitter, within limits."""

import time

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from stepdiff.read.launch.quoting import revealed, structure_of
from stepdiff.read.launch.values import TooComplex

MAX_PARSE_SECONDS = 2.0  # of CPU; a real script takes milliseconds
MAX_BARS = 1000  # the parser needs quadratic memory for a pipeline that ends in an error

_BASH = Language(tree_sitter_bash.language())


def parse_shell(script: str) -> Node:
    source = structure_of(script).encode()
    if source.count(b"|") > MAX_BARS:
        raise TooComplex
    deadline = time.process_time() + MAX_PARSE_SECONDS

    def until_deadline(offset: int, _: object) -> bytes:
        return source[offset : offset + 256] if time.process_time() < deadline else b""

    # Recovering from syntax errors can take quadratic time. This trial can be ended early.
    Parser(_BASH).parse(until_deadline)
    if time.process_time() >= deadline:
        raise TooComplex
    return Parser(_BASH).parse(source).root_node


def text_of(node: Node) -> str:
    return revealed((node.text or b"").decode(errors="replace"))
