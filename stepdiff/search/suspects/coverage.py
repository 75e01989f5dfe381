"""What ran on each side. It guides a search, and decides nothing."""

import ast
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from stepdiff.measure.sources.lines import lines_run
from stepdiff.records.run import StoredRun
from stepdiff.search.edits.edits import Passage
from stepdiff.search.edits.statements import parsed

_WORD = re.compile(r"[A-Za-z_]\w+")
_FLAG = re.compile(r"--[\w-]+")


class Coverage:
    """Of one side. If its run listed no lines, all of them count as run."""

    def __init__(self, overlay: Path, run: StoredRun | None) -> None:
        self.overlay = overlay
        self.lines = lines_run(run) if run else {}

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

    def branches(self, path: str) -> dict[tuple[str, str], bool]:
        """Whether each `if` that was reached was ever taken, by its test and its first line."""
        source = (self.overlay / path).read_bytes()
        lines, tree = source.splitlines(), parsed(source)
        tests = (node for node in (ast.walk(tree) if tree else ()) if isinstance(node, ast.If))
        return {
            (ast.unparse(node.test), repr(lines[first.lineno - 1].strip())): self.ran_node(
                path, first
            )
            for node in tests
            for first in node.body[:1]
            if self.ran_node(path, node)
        }


def turned_tests(a: Coverage, b: Coverage) -> Iterator[str]:
    """The conditions that both sides have, and that went the other way."""
    for path in sorted(a.lines.keys() & b.lines.keys()):
        if a.lines[path] != b.lines[path] and all((s.overlay / path).is_file() for s in (a, b)):
            before, after = a.branches(path), b.branches(path)
            yield from (key[0] for key, taken in after.items() if before.get(key, taken) != taken)


def words_in(texts: Iterable[str | bytes]) -> set[str]:
    """Names, and each flag as argparse would store it."""
    text = "\n".join(t if isinstance(t, str) else t.decode(errors="replace") for t in texts)
    flags = (flag[2:].replace("-", "_").removeprefix("no_") for flag in _FLAG.findall(text))
    return {*_WORD.findall(text), *flags}
