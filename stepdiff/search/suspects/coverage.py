"""Tells what ran on each side. That orders the suspects, and clears none of them."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from stepdiff.records.recordings.site import Site
from stepdiff.search.edits.model import Passage
from stepdiff.search.edits.statements import Function, parsed

_WORD = re.compile(r"[A-Za-z_]\w+")
_FLAG = re.compile(r"--[\w-]+")
_MOST_NAMESAKES = 3  # A call to a name that more functions have, such as `forward`, leads nowhere.


class Coverage:
    """The lines that ran on one side. If its run listed none, every line counts as run."""

    def __init__(self, overlay: Path, lines: dict[str, set[int]]) -> None:
        self.overlay, self.lines = overlay, lines
        self._source = cache(self._read)

    def reached(self, path: str, first: int, last: int) -> bool:
        if not (self.lines and path.endswith(".py")):
            return True
        return not self.lines.get(path, set()).isdisjoint(range(first, last + 1))

    def ran(self, passage: Passage) -> bool:
        return passage.end > passage.start and self.reached(
            passage.file.path, passage.start + 1, passage.end
        )

    def ran_node(self, path: str, node: ast.stmt) -> bool:
        return self.reached(path, node.lineno, node.end_lineno or node.lineno)

    def branches(self, path: str) -> dict[tuple[str, bytes], bool]:
        """Return whether each `if` that was reached was taken, by its test and its first line."""
        lines, statements = self._source(path)
        return {
            (ast.unparse(node.test), lines[first.lineno - 1].strip()): self.ran_node(path, first)
            for node in statements
            if isinstance(node, ast.If)
            for first in node.body[:1]
        }

    def words_within_reach(self, sites: Iterable[str]) -> Iterator[set[str]]:
        """Yield the words on the lines that ran in these functions, then in those they call, ..."""
        known, seen = self._words_by_site, set(sites)
        namesakes = defaultdict(list)
        for site in known:
            namesakes[Site(site).function].append(site)
        nearest = set(seen)
        while words := set().union(*(known.get(site, ()) for site in nearest)):
            yield words
            called = (namesakes[word] for word in words)
            nearest = {s for some in called if len(some) <= _MOST_NAMESAKES for s in some} - seen
            seen |= nearest

    @cached_property
    def _words_by_site(self) -> dict[str, set[str]]:
        words: dict[str, set[str]] = defaultdict(set)
        for path, ran in self.lines.items():
            lines, statements = self._source(path)
            for node in (node for node in statements if isinstance(node, Function)):
                body = range(node.body[0].lineno, (node.end_lineno or 0) + 1)
                if own := [lines[number - 1] for number in body if number in ran]:
                    words[f"{path}:{node.name}"] |= words_in(own)
        return words

    def _read(self, path: str) -> tuple[list[bytes], list[ast.stmt]]:
        """Return a file's lines, and its statements that ran, at any depth."""
        file = self.overlay / path
        source = file.read_bytes() if file.is_file() else b""
        tree = parsed(source)
        found: list[ast.stmt] = []
        waiting: list[ast.AST] = [tree] if tree else []
        while waiting:
            for child in ast.iter_child_nodes(waiting.pop()):
                if isinstance(child, ast.stmt) and self.ran_node(path, child):
                    found.append(child)
                    waiting.append(child)
                elif isinstance(child, ast.ExceptHandler | ast.match_case):
                    waiting.append(child)
        return source.splitlines(), found


def turned_tests(a: Coverage, b: Coverage) -> Iterator[str]:
    """Yield the conditions that both sides have, and that went one way in A and the other in B."""
    for path in sorted(a.lines.keys() & b.lines.keys()):
        if a.lines[path] != b.lines[path]:
            before, after = a.branches(path), b.branches(path)
            yield from (key[0] for key, taken in after.items() if before.get(key, taken) != taken)


def words_in(texts: Iterable[str | bytes]) -> set[str]:
    """Return the names in the texts, and each flag as argparse would store it."""
    text = "\n".join(t if isinstance(t, str) else t.decode(errors="replace") for t in texts)
    flags = (flag[2:].replace("-", "_").removeprefix("no_") for flag in _FLAG.findall(text))
    return {*_WORD.findall(text), *flags}
