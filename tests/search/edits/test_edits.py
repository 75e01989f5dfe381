"""Edits are complete, and any selection of them gives a patch that applies and compiles."""

import ast
import random
import subprocess
from itertools import combinations

import pytest
from random_programs import program_pair

from stepdiff.search.edits.applying import mixed
from stepdiff.search.edits.edits import edits_between, file_edits
from stepdiff.search.edits.model import A, B, File
from stepdiff.search.edits.patches import undoing_patch

LICENCE = "# Copyright (c) The Authors.\n# SPDX-License-Identifier: Apache-2.0\n"


def edits_of(old, new, path="m.py"):
    contents = (text if isinstance(text, bytes) else text.encode() for text in (old, new))
    return file_edits(*(File(path, content) for content in contents))


def undone(old, new):
    return mixed(edits_of(old, new), B)["m.py"].decode()


def code(source):
    """The syntax tree without docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        for field, value in ast.iter_fields(node):
            if isinstance(value, list):
                setattr(node, field, [one for one in value if not is_docstring(one)])
    return ast.dump(tree)


def is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str)


def check(old, new, selections):
    """Check all edits together, and each selection that `selections` makes of them."""
    edits = edits_of(old, new)
    for onto, own, other in ((B, new, old), (A, old, new)):
        assert code(mixed(edits, onto).get("m.py", own)) == code(other)
    for some in selections(edits):
        onto_b = mixed(some, B).get("m.py", new)
        compile(onto_b, "m.py", "exec")
        rest = [edit for edit in edits if edit not in some]
        assert code(mixed(rest, A).get("m.py", old)) == code(onto_b)
    return edits


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in (0, 50, 100)], ids=str)
def test_random_programs_turn_into_each_other_and_every_mixture_compiles(seeds):
    for seed in seeds:
        chance = random.Random(seed)
        old, new = program_pair(chance, LICENCE)

        def selections(edits, chance=chance):
            return [chance.sample(edits, chance.randint(0, len(edits))) for _ in range(3)]

        for edit in check(old, new, selections):
            after = mixed([edit], B)["m.py"].decode("utf-8-sig")
            assert after.replace("\r", "").startswith(LICENCE), seed
            own = b"".join(edit.sides[B].nodes and edit.sides[B].lines)
            for line in set(map(bytes.strip, old.splitlines())):
                if line.startswith(b"#") and line in new and line not in own:
                    assert line.decode() in after, seed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("def f(x, y): pass", "def f(x, *, y): pass"),
        ("def f(x, y):\n  pass", "def f(x, *, y):\n  pass"),
        ("def f(x):\n  pass", "def f(x, /):\n  pass"),
        ("def f(*a):\n  pass", "def f(**a):\n  pass"),
        ("def f(x: int):\n  pass", "def f(x: str):\n  pass"),
        ("def f():\n  pass", "def f() -> int:\n  pass"),
        ("def f():\n  pass", "async def f():\n  pass"),
        ("@a\n@b\ndef f():\n  pass", "@b\n@a\ndef f():\n  pass"),
        ("@(\n  a\n)\ndef f():\n  pass", "x = 1"),
        ("@a\nclass C:\n  pass", "class C(a):\n  pass"),
        ("class C(a, b):\n  pass", "class C(b, a, metaclass=m):\n  pass"),
        ("def f():\n  ...", "def f():\n  K.append(1)"),
        ("def f():\n  'Words.'", "def f():\n  K.append(1)"),
        ("def f():\n  'Words.'", "def f():\n  'Words.'\n  K.append(1)"),
        ("class C:\n  def f(s): pass", "class C:\n  def g(s): pass"),
        ("if a:\n  import b", "if a:\n  import c"),
        ("'Words.'; x = 1", "'Words.'; x = 2"),
        ("try:\n  a\nexcept E as e:\n  b", "try:\n  a\nexcept E:\n  b"),
        ("try:\n  a\nexcept E:\n  b", "try:\n  a\nexcept* E:\n  b"),
        ("try:\n  a\nexcept E:\n  b\nexcept F:\n  c", "try:\n  a\nexcept:\n  b"),
        ("try:\n  a\nexcept E:\n  b\nelse:\n  c\nfinally:\n  d", "try:\n  a\nfinally:\n  d"),
        ("from __future__ import annotations", "import os"),
        ("def f():\n  a\n  b", "def f():\n\ta\n\tc"),
        ("match a:\n  case 1:\n    b", "match a:\n  case 2:\n    b"),
        ("@r\ndef f(): pass\n@r\ndef g(): pass", "@r\ndef g(): pass\n@r\ndef f(): pass"),
        ("x = 1\ny = 2\n", "\ufeffy = 3\n"),
        ("x = 1\ry = 2\r", "x = 1\n\x0cy = 3\n"),
        ("# coding: latin-1\nx = 'é'\n".encode("latin-1"), "x = 'é'\ny = 1\n"),
        (
            "# coding: latin-1\nx = 'é'".encode("latin-1"),
            b"# coding: latin-1\nimport a\nx = '\xe8'",
        ),
    ],
)
def test_each_kind_of_change_is_seen_and_can_be_undone(old, new):
    def every_selection(edits):
        return [some for n in range(len(edits) + 1) for some in combinations(edits, n)]

    old, new = (text if isinstance(text, bytes) else text.encode() for text in (old, new))
    assert check(old, new, every_selection) and check(new, old, every_selection)


def test_comments_docstrings_and_layout_are_no_edits():
    old = 'def f(x):\n    """Old."""\n    if x:\n        return x * 2  # why\n'
    new = '# New.\ndef f(\n    x,\n):\n    """New."""\n    if (x):\n\n        return x*2\n'
    assert edits_of(old, new) == edits_of(old, old.replace("\n", "\r\n")) == []
    assert undoing_patch([]) == b""


def test_an_edit_is_named_by_its_function():
    old = "X = 1\nclass C:\n  def f(s):\n    return 1\ndef gone():\n  pass\n"
    new = "X = 2\nclass C:\n  def f(s, t):\n    return 2\n"
    assert [(edit.site, edit.is_signature) for edit in edits_of(old, new)] == [
        ("m.py", False),
        ("m.py:f", True),
        ("m.py:f", False),
        ("m.py:gone", False),
    ]


def test_a_definition_that_moved_and_changed_has_an_edit_for_each():
    f, rest = "def f():\n  a\n  return {}\n", "def g():\n  b\ndef h():\n  c\n"
    move, inner = edits_of(f.format(1) + rest, rest + f.format(2))
    assert move.is_move and not inner.is_move
    assert mixed([move], B)["m.py"].decode() == f.format(2) + rest
    assert mixed([inner], B)["m.py"].decode() == rest + f.format(1)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (LICENCE + "\nimport b\n", LICENCE + "\nimport a\nimport b\n"),
        (LICENCE + "import a\nimport b\n", LICENCE + "import b\n"),
        ("a()\n# Shared.\nc()\n", "a()\n# Shared.\nb()\nc()\n"),
        ("a()\nc()\n", "a()\n# Its own.\nb()\nc()\n"),
        ("a()\n# Wrapped.\nb()\n", "a()\nif x:\n    # Wrapped.\n    b()\n"),
        ("a()\n# Between.\nz()\n", "b()\n# Between.\nc()\nz()\n"),
        ("a()\n\n\nc()\n", "a()\n\n\ndef b():\n    pass\n\n\nc()\n"),
        ("a()\r\nb()\r\n", "a()\r\nc()\r\n"),
    ],
)
def test_undoing_restores_the_comments_and_the_spacing(old, new):
    assert undone(old, new) == old


def test_the_candidate_keeps_its_own_header_and_line_endings():
    assert undone("# 2024\na()\nb()\n", "# 2025\r\nc()\r\n") == "# 2025\r\na()\r\nb()\r\n"


def test_a_file_that_does_not_parse_is_split_by_lines():
    old = "def f():\n    return 1\n\ndef g():\n    return 2\n"
    new = old.replace("1", "(").replace("2", "3")
    assert [edit.site for edit in edits_of(old, new)] == ["m.py:f", "m.py:g"]
    assert undone(old, new) == old


FILES = {  # on each side; None where the side lacks it
    "p/a b.py": (b"x = 1\ny = 2", b"x = 3\ny = 4"),
    "p/crlf.py": (b"x = 1\r\n", b"x = 2\r\n"),
    "p/added.py": (None, b"x = 1\n"),
    "p/gone/__init__.py": (b"", None),
    "p/empty.py": (None, b""),
    'p/"é".yaml': (b"a: 1\nb: 2\nc: 3", b"a: 2\nb: 2\nc: 3\r\n"),
    "p/table.bin": (bytes(range(256)), b"\0\1"),
    "p/new.bin": (None, b"\0"),
    "p/old.bin": (b"\0", None),
}


def test_git_applies_the_patch_of_each_edit_and_of_all(tmp_path):
    def write(tree, side):
        for path, contents in FILES.items():
            (tree / path).unlink(missing_ok=True)
            if contents[side] is not None:
                (tree / path).parent.mkdir(parents=True, exist_ok=True)
                (tree / path).write_bytes(contents[side])
        return tree

    def applied(edits):
        patch = undoing_patch(edits, lambda path: f"src/{path}")
        tree = write(tmp_path / "src", B)
        subprocess.run(["git", "apply"], input=patch, cwd=tmp_path, check=True)
        return {p: (tree / p).read_bytes() if (tree / p).exists() else None for p in FILES}

    edits = edits_between(write(tmp_path / "a", A), write(tmp_path / "b", B))
    for edit in edits:
        assert applied([edit]) == {path: own[B] for path, own in FILES.items()} | mixed([edit], B)
    baseline = {path: own[A] for path, own in FILES.items()}
    assert applied(edits) == baseline | {"p/a b.py": b"x = 1\ny = 2\n"}
