"""Compares the source of two overlays. It is parsed, never imported."""

import ast
import difflib
import filecmp
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

SHORT_DIFF_LINES = 80
_Numbered = tuple[int, list[str]]  # a function's first line number, and its lines


class SourceChange(Struct, frozen=True):
    files: list[str]
    edited: str  # the first of the sites whose source differs
    diff: str  # of that function; if there is none, of all the files, provided that is short


def source_change(before: Path, after: Path, sites: Iterable[str]) -> SourceChange:
    files = _changed_files(before, after)
    for site in sites:
        path, _, function = site.rpartition(":")
        if path in files and (diff := _function_diff(before, after, path, function)):
            return SourceChange(files, site, diff)
    whole = "".join(
        _file_diff(path, [((1, _lines(before / path)), (1, _lines(after / path)))])
        for path in files
    )
    return SourceChange(files, "", whole if whole.count("\n") <= SHORT_DIFF_LINES else "")


def _changed_files(before: Path, after: Path) -> list[str]:
    names = {str(file.relative_to(top)) for top in (before, after) for file in top.rglob("*.py")}
    _, different, on_one_side = filecmp.cmpfiles(before, after, names, shallow=False)
    return sorted([*different, *on_one_side])


def _function_diff(before: Path, after: Path, path: str, function: str) -> str:
    """A site has no class, so every function of that name in the file is compared."""
    try:
        old, new = (_functions(top / path, function.rpartition(".")[2]) for top in (before, after))
    except (SyntaxError, ValueError, RecursionError):
        return ""
    absent: _Numbered = (0, [])
    pairs = [(old.get(name, absent), new.get(name, absent)) for name in old | new]
    return _file_diff(path, pairs)


def _functions(file: Path, name: str) -> dict[tuple[object, ...], _Numbered]:
    lines = _lines(file)
    found: dict[tuple[object, ...], _Numbered] = {}

    def visit(node: ast.AST, scope: tuple[str, ...]) -> None:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            scope = (*scope, node.name)
            if node.name == name:
                first = min(part.lineno for part in (node, *node.decorator_list))
                namesakes = sum(key[:-1] == scope for key in found)
                found[*scope, namesakes] = first, lines[first - 1 : node.end_lineno]
        for child in ast.iter_child_nodes(node):
            visit(child, scope)

    visit(ast.parse("\n".join(lines)), ())
    return found


def _file_diff(path: str, pairs: list[tuple[_Numbered, _Numbered]]) -> str:
    """A unified diff whose line numbers are those of the files."""
    lines = []
    for (old_start, old), (new_start, new) in pairs:
        for hunk in difflib.SequenceMatcher(None, old, new, autojunk=False).get_grouped_opcodes():
            (_, a, _, b, _), (_, _, a_end, _, b_end) = hunk[0], hunk[-1]
            lines.append(f"@@ -{old_start + a},{a_end - a} +{new_start + b},{b_end - b} @@")
            for kind, a, a_end, b, b_end in hunk:
                lines += [(" " if kind == "equal" else "-") + line for line in old[a:a_end]]
                lines += ["+" + line for line in new[b:b_end] if kind != "equal"]
    return "\n".join([f"--- a/{path}", f"+++ b/{path}", *lines, ""]) if lines else ""


def _lines(file: Path) -> list[str]:
    if not file.is_file():
        return []
    # Not splitlines, which also breaks at form feeds and would shift the parser's line numbers.
    return file.read_text("utf-8-sig", errors="replace").removesuffix("\n").split("\n")
