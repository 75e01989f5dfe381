"""The graph of which file imports which, over both sides together."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate

from stepdiff.search.edits.reading.mentions import Mention, runs_on_import


class ImportGraph:
    def __init__(self, uses: Iterable[Mention], paths_of: Callable[[str], list[str]]) -> None:
        """`paths_of` gives the files that a dotted module name stands for."""
        self._imports = [use for use in uses if use.kind == "import" and use.may_run]
        self._paths_of = paths_of
        # A cycle fails only where a file needs a name of another that is still being imported.
        self._waits: dict[str, list[tuple[Mention, str]]] = defaultdict(list)
        self._waited_for_by: dict[str, set[str]] = defaultdict(set)
        for use in self._imports:
            is_submodule = paths_of(f"{use.module}.{use.name}")
            if use.name and not is_submodule and runs_on_import(use.context.scope):
                for path in paths_of(use.module):
                    self._waits[use.path].append((use, path))
                    self._waited_for_by[path].add(use.path)
        self._leading_to: dict[str, set[str]] = {}

    def closes_a_cycle(self, use: Mention, is_present: Callable[[Mention], bool]) -> bool:
        """Return whether this import leads back to its own file, in one mixture."""
        if use.path not in self._leading_to:
            self._leading_to[use.path] = reachable([use.path], self._waited_for_by)
        unseen = set(self._leading_to[use.path])
        waiting = [path for own, path in self._waits[use.path] if own is use and path in unseen]
        while waiting and use.path not in waiting:
            for other, path in self._waits[waiting.pop(0)]:
                if path in unseen and is_present(other):
                    unseen.remove(path)
                    waiting.append(path)
        return bool(waiting)

    def optional_files(self) -> set[str]:
        """Return the files that are imported only inside a `try`, directly or through others.

        A program may well go on if one of them fails to import.
        """
        plain: dict[str, set[str]] = defaultdict(set)
        tried: set[str] = set()
        for use in self._imports:
            (tried if use.context.is_caught else plain[use.path]).update(self._files_run_by(use))
        tried = reachable(tried, plain)
        return tried - reachable(plain.keys() - tried, plain)

    def _files_run_by(self, use: Mention) -> Iterator[str]:
        for module in accumulate([*use.module.split("."), use.name], "{}.{}".format):
            yield from self._paths_of(module)


def reachable(start: Iterable[str], links: Mapping[str, set[str]]) -> set[str]:
    found = set(start)
    waiting = list(found)
    while waiting:
        more = links.get(waiting.pop(), set()) - found
        found |= more
        waiting += more
    return found
