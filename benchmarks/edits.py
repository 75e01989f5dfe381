"""Tries the edits and the reader of mixtures on Megatron's own history, and prints counts.

    export STEPDIFF_MEGATRON_MIRROR=~/Megatron-LM
    python benchmarks/edits.py commits 300                         # the newest, one by one
    python benchmarks/edits.py releases core_v0.16.1 core_v0.17.0  # two or more refs
    python benchmarks/edits.py mixtures core_v0.16.1 core_v0.17.0  # needs torch and Python 3.12

`commits` and `releases` check that the edits are complete. `mixtures` imports random mixtures, as
they are and as the reader closes them.
"""

import ast
import importlib
import multiprocessing
import os
import random
import shutil
import subprocess
import sys
import time
import traceback
import warnings
from argparse import ArgumentParser
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

from stepdiff.megatron_facts.layout import MEGATRON
from stepdiff.search.edits.applying import mixed
from stepdiff.search.edits.edits import edits_between, file_edits
from stepdiff.search.edits.mixtures import MixtureReader
from stepdiff.search.edits.model import A, B, File
from stepdiff.search.edits.patches import undoing_patch
from stepdiff.search.edits.statements import compiles

SELECTIONS_A_FILE = 3
MIXTURE_SIZES, MIXTURES_A_SIZE = (1, 10, 100, 500), 8
IMPORTED = ("megatron.core.models.gpt", "megatron.core.optimizer", "megatron.training")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["commits", "releases", "mixtures"])
    parser.add_argument("refs", nargs="+", help="for `commits`, their number")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # Megatron's own, as it is parsed and imported
    refs = arguments.refs
    if arguments.what == "commits":
        listed = git("rev-list", "--first-parent", f"-{int(refs[0]) + 1}", "HEAD")
        refs = listed.decode().split()[::-1]
    counts: Counter[str] = Counter()
    for old, new in pairwise(refs):
        count = count_imports if arguments.what == "mixtures" else count_round_trips
        with TemporaryDirectory() as scratch:
            counts.update(count(old, new, Path(scratch)))
    print(f"{len(refs) - 1} pair(s), from {refs[0]} to {refs[-1]}")
    for name, number in sorted(counts.items()):
        print(f"{number:8} {name}")


def git(*words: str) -> bytes:
    command = ["git", "-C", os.environ[MEGATRON.mirror_variable], *words]
    return subprocess.run(command, capture_output=True, check=True).stdout


def write(tree: Path, files: Mapping[str, bytes | None]) -> None:
    for path, content in files.items():
        file = tree / path
        for old in (file, *file.parent.glob(f"__pycache__/{file.stem}.*.pyc")):
            old.unlink(missing_ok=True)
        if content is not None:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def count_round_trips(old: str, new: str, scratch: Path) -> Counter[str]:
    counts: Counter[str] = Counter()
    chance = random.Random(0)
    changes = git("diff-tree", "-r", "-z", old, new, "--", MEGATRON.package).decode().split("\0")
    for change, path in zip(changes[::2], changes[1::2], strict=False):
        a, b = (
            File(path, git("cat-file", "blob", blob) if blob.strip("0") else None)
            for blob in change.split()[2:4]
        )
        edits = file_edits(a, b)
        counts.update({"files": 1, "edits": len(edits), "moves": sum(e.is_move for e in edits)})
        failed = {
            "all edits do not give the other side": any(
                code(File(path, mixed(edits, onto).get(path, own.content))) != code(other)
                for onto, own, other in ((A, a, b), (B, b, a))
            )
        }
        sizes = [chance.randint(1, len(edits)) for _ in range(SELECTIONS_A_FILE) if edits[1:]]
        for some in filter(None, [edits, *(chance.sample(edits, size) for size in sizes)]):
            after = mixed(some, B)[path]
            write(scratch, {path: b.content})
            applied = subprocess.run(
                ["git", "apply"], input=undoing_patch(some), cwd=scratch, capture_output=True
            )
            found = (scratch / path).read_bytes() if (scratch / path).exists() else None
            counts["patches"] += 1
            inside = {line.strip() for e in some if not e.is_move for line in e.sides[B].lines}
            left = {line.strip() for line in File(path, after).lines}
            for name, fails in {
                "a patch does not apply": applied.returncode != 0 or found != after,
                "a patch does not compile": a.tree and b.tree and not compiles(after or b""),
                "a patch drops another comment": not comments(b.lines) - inside <= left,
                "a patch changes the header": a.content and b.content and b.tree
                and not (after or b"").startswith(header(b)),
            }.items():  # fmt: skip
                failed[name] = failed.get(name, False) or bool(fails)
        for name, fails in failed.items():
            counts[f"files in which {name}"] += fails
            if fails:
                print(f"{new} {path}: {name}", file=sys.stderr)
    return counts


def code(file: File) -> str | bytes | None:
    """Return the syntax tree without docstrings, or the bytes of what is not Python."""
    if not (file.tree and file.content is not None):
        return file.content
    tree = ast.parse(file.content)
    for node in ast.walk(tree):
        for field in ("body", "orelse", "finalbody"):
            if isinstance(block := getattr(node, field, None), list):
                setattr(node, field, [one for one in block if not is_docstring(one)])
    return ast.dump(tree)


def is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)


def comments(lines: Iterable[bytes]) -> set[bytes]:
    return {line.strip() for line in lines if line.lstrip().startswith(b"#")}


def header(file: File) -> bytes:
    first = next((n for n, line in enumerate(file.lines) if not line.startswith(b"#")), 0)
    return b"".join(file.lines[:first])


def count_imports(old: str, new: str, scratch: Path) -> Counter[str]:
    importlib.import_module("torch._dynamo")  # once, for all the processes that are forked
    trees = [scratch / "a", scratch / "b"]
    for tree, ref in zip(trees, (old, new), strict=True):
        tree.mkdir()
        subprocess.run(["tar", "-xC", tree], input=git("archive", ref, "megatron"), check=True)
    lines, errors = zip(*map(import_in_a_fork, trees), strict=True)
    if any(errors):
        sys.exit(f"a side does not import: {errors}")
    start = time.process_time()
    edits = edits_between(*trees)
    split = time.process_time()
    reader = MixtureReader(edits, trees, lines)
    read = time.process_time()
    print(f"{len(edits)} edits, split in {split - start:.1f} s and read in {read - split:.1f} s")

    def error_of(moved: frozenset[int]) -> str:
        with TemporaryDirectory(dir=scratch) as folder:
            shutil.copytree(trees[B], folder, copy_function=os.link, dirs_exist_ok=True)
            write(Path(folder), mixed([edits[at] for at in sorted(moved)], B))
            return import_in_a_fork(Path(folder))[1]

    # A search draws on the edits that ran, and so does this.
    ran = [
        at
        for at, edit in enumerate(edits)
        if any(
            not own.get(edit.path, set()).isdisjoint(range(passage.start + 1, passage.end + 1))
            for passage, own in zip(edit.sides, lines, strict=True)
        )
    ]
    counts: Counter[str] = Counter()
    chance = random.Random(0)
    for size in MIXTURE_SIZES:
        for _ in range(MIXTURES_A_SIZE):
            moved = frozenset(chance.sample(ran, min(size, len(ran))))
            closed, error = reader.closed(B, moved), error_of(moved)
            verdict = "a fault" if reader.faults(B, moved) else "no fault"
            counts[f"as drawn, with {verdict}: {'fails' if error else 'imports'}"] += 1
            if reader.faults(B, moved) and not error:
                print(f"imports in spite of {reader.faults(B, moved)[0]}", file=sys.stderr)
            error = error if closed == moved else error_of(closed)
            counts[f"closed, of {size:4}: {'fails' if error else 'imports'}"] += 1
            counts[f"closed, of {size:4}: edits added in all"] += len(closed - moved)
            if error:
                print(f"{len(moved)} closed to {len(closed)}: {error}", file=sys.stderr)
    return counts


def import_in_a_fork(tree: Path) -> tuple[dict[str, set[int]], str]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(import_megatron, tree).result()


def import_megatron(tree: Path) -> tuple[dict[str, set[int]], str]:
    """Return the lines that ran, and the error if there was one."""
    lines: dict[str, set[int]] = defaultdict(set)
    monitoring, top = sys.monitoring, f"{tree}/"

    def note(code, line):
        if code.co_filename.startswith(top):
            lines[code.co_filename.removeprefix(top)].add(line)
        return monitoring.DISABLE

    monitoring.use_tool_id(monitoring.COVERAGE_ID, "edits")
    monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, note)
    monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.LINE)
    sys.path.insert(0, str(tree))
    sys.dont_write_bytecode = False
    try:
        for module in IMPORTED:
            importlib.import_module(module)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return {}, f"{frame.filename}:{frame.lineno}: {error!r}".replace(top, "")
    return dict(lines), ""


if __name__ == "__main__":
    main()
