"""The reader of mixtures, checked against running every mixture of two small trees."""

import importlib
import sys
from itertools import combinations
from textwrap import dedent

import pytest

from stepdiff.search.edits.applying import mixed
from stepdiff.search.edits.edits import edits_between
from stepdiff.search.edits.mixtures import MixtureReader
from stepdiff.search.edits.model import A, B


class Sides:
    """Two versions of a package `pkg`, whose module `main` is run by importing it."""

    def __init__(self, folder, old, new):
        self.folder, self.made = folder, 0
        self.files = [
            {f"pkg/{name}.py": dedent(text).encode() for name, text in own.items()}
            for own in (side if isinstance(side, dict) else {"main": side} for side in (old, new))
        ]
        self.trees = [self.write(files) for files in self.files]
        self.edits = edits_between(*self.trees)
        lines = [self.lines_run(tree) for tree in self.trees]
        assert all(lines), "both sides have to run"
        self.reader = MixtureReader(self.edits, self.trees, lines)
        every = range(len(self.edits))
        self.mixtures = [
            (onto, frozenset(moved))
            for onto in (A, B)
            for size in every
            for moved in combinations(every, size + 1)
        ]

    def write(self, files):
        self.made += 1
        (tree := self.folder / str(self.made) / "pkg").mkdir(parents=True)
        for path, content in files.items():
            if content is not None:
                (tree.parent / path).parent.mkdir(exist_ok=True)
                (tree.parent / path).write_bytes(content)
        return tree.parent

    def lines_run(self, tree):
        """Return the lines that ran, or None if the import failed."""
        lines, earlier = {}, sys.gettrace()

        def trace(frame, event, _):
            if not frame.f_code.co_filename.startswith(f"{tree}/"):
                return None
            own = lines.setdefault(frame.f_code.co_filename.removeprefix(f"{tree}/"), set())
            own.update([frame.f_lineno] if event == "line" else [])
            return trace

        sys.path.insert(0, str(tree))
        sys.settrace(trace)
        try:
            importlib.import_module("pkg.main")
        except (NameError, ImportError, AttributeError, TypeError, ValueError, SyntaxError):
            return None
        finally:
            sys.settrace(earlier)
            sys.path.remove(str(tree))
            for name in [name for name in sys.modules if name.partition(".")[0] == "pkg"]:
                del sys.modules[name]
        return lines

    def runs(self, onto, moved):
        files = self.files[onto] | mixed([self.edits[at] for at in moved], onto)
        return self.lines_run(self.write(files)) is not None


CERTAIN = {
    "an annotation's import": (
        "def f(x):\n  return x",
        "from typing import Optional\ndef f(x: Optional[int]):\n  return x",
    ),
    "postponed annotations": (
        "def f(x):\n  return x\nclass C: pass",
        "from __future__ import annotations\ndef f(x: C):\n  return x\nclass C: pass",
    ),
    "either of two imports": (
        "from os import sep, name\nx = sep",
        "import sys\nfrom os import sep, curdir\nx = sep",
    ),
    "a local variable": (
        "def f():\n  print\n  x = 0\n  len\nf()",
        "def f():\n  y = 1\n  print\n  x = 0\n  y = y + 1\n  len\nf()",
    ),
    "a global declaration": (
        "n = 0\ndef f():\n  print\n  return 1\nf()",
        "n = 0\ndef f():\n  global n\n  print\n  n += 1\n  return 1\nf()",
    ),
    "a nonlocal declaration": (
        "def f():\n  print\n  def g():\n    print\nf()",
        "def f():\n  n = 1\n  print\n  def g():\n    nonlocal n\n    print\nf()",
    ),
    "the order of classes": (
        "class C:\n  x = 1\nprint\nlen\nclass D:\n  x = 2",
        "print\nlen\nclass D:\n  x = 2\nclass C(D):\n  x = 1",
    ),
    "a renamed function": (
        {"main": "from pkg.lib import f\nf()", "lib": "def f(): pass"},
        {"main": "from .lib import g\ng()", "lib": "def g(): pass"},
    ),
    "a renamed module": (
        {"main": "from pkg.old import f\nf()", "old": "def f(): pass"},
        {"main": "from pkg.new import f\nf()", "new": "def f(): pass"},
    ),
    "a name that an unchanged file imports": (
        {"main": "from pkg.lib import sep", "lib": "sep = 1\nprint"},
        {"main": "from pkg.lib import sep", "lib": "print\nfrom os import sep"},
    ),
    "a module that became a package": (
        {"main": "from pkg.lib import f", "lib": "def f(): pass"},
        {"main": "from pkg.lib import g", "lib/__init__": "def g(): pass"},
    ),
    "a module's attribute": (
        {"main": "from pkg import lib\nlib.a", "lib": "a = 1"},
        {"main": "from pkg import lib\nlib.b", "lib": "b = 1"},
    ),
    "a keyword, through a package": (
        {"main": "import pkg\npkg.f(1)", "__init__": "from .l import f", "l": "def f(a):\n 0"},
        {"main": "import pkg\npkg.f(b=1)", "__init__": "from .l import f", "l": "def f(b):\n 0"},
    ),
    "a constructor": (
        "class C:\n  def __init__(self):\n    pass\nC()",
        "class C:\n  def __init__(self, *, n):\n    pass\nC(n=1)",
    ),
}
LIKELY = {
    "an import that changed its direction": (
        {"main": "from pkg import a", "a": "from .b import y\nx = 1", "b": "y = 1"},
        {"main": "from pkg import b", "a": "x = 1", "b": "from .a import x\ny = 1"},
    ),
    "the order of fields": (
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n  a: int = 0\n  b: int = 0",
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n  a: int\n  b: int",
    ),
    "a field that moved": (
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n  b: int\n  c: int\n  a: int = 0",
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n  a: int\n  b: int\n  c: int",
    ),
    "a flag that a try sets": (
        "try:\n  from . import absent\n  has = 1\nexcept ImportError:\n  len\n  has = 0\nhas",
        "try:\n  from . import absent\nexcept ImportError:\n  len",
    ),
    "a try that is cut short": (
        "try:\n  from .absent import a\n  x = a\nexcept ImportError:\n  pass",
        "try:\n  from .absent import a, b\n  x = a\nexcept ImportError:\n  pass",
    ),
    "an attribute": (
        "class C:\n  def __init__(self):\n    print\n  def f(self):\n    return 0\nC().f()",
        "class C:\n  def __init__(self):\n    print\n    self.n = 1\n"
        "  def f(self):\n    return self.n\nC().f()",
    ),
    "a field": (
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n  a: int = 0\nc = C()\nprint\nc.a",
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n  a: int = 0\n  b: int = 0\n"
        "c = C(b=1)\nprint\nc.b",
    ),
    "a method's parameter": (
        "class C:\n  def f(self):\n    pass\nC().f()",
        "class C:\n  def f(self, a, b):\n    pass\nC().f(1, 2)",
    ),
    "the number of results": (
        "def f():\n  return 1, 2\na, b = f()",
        "def f():\n  return 1, 2, 3\na, b, c = f()",
    ),
    "a flag": (
        "import argparse\np = argparse.ArgumentParser()\na = p.parse_args([])",
        "import argparse\np = argparse.ArgumentParser()\np.add_argument('--a-b')\n"
        "a = p.parse_args([])\na.a_b",
    ),
    "a definition in a branch that never runs": (
        "if not print:\n  import os\nprint",
        "if not print:\n  import os\nimport os\nprint\nos",
    ),
}
CAUGHT = {"main": "try:\n  import pkg.via\nexcept Exception:\n  pass", "via": "import pkg.lib"}
MISLEADING = {
    "a changed condition": (
        "if not print:\n  len",
        "import os\nif print:\n  len\n  os",
    ),
    "an early return": (
        "def f():\n  return\n  print\nf()",
        "import os\ndef f():\n  print\n  os\nf()",
    ),
    "code that never runs": ("def f():\n  return 0", "import os\ndef f():\n  return os"),
    "a function that one side calls": (
        "def f():\n  return 0\nprint",
        "import os\ndef f():\n  return os\nprint\nf()",
    ),
    "a caught error": ("print", "import os\nprint\ntry:\n  os\nexcept NameError:\n  pass"),
    "a caught import": (CAUGHT | {"lib": "print"}, CAUGHT | {"lib": "a = 1\nprint\na"}),
    "a short circuit": ("print", "import os\nprint\nx = print or os\nif not x: os"),
    "a star import": ("from os import *\nprint", "from os import *\nsep = 1\nprint\nsep"),
    "a built-in": ("print", "len = 1\nprint\nlen"),
    "globals": ("globals()['a'] = 1\nprint", "globals()['a'] = 1\na = 1\nprint\na"),
    "a comprehension": ("print", "a = 1\nprint\nb = [a for a in 'x']"),
    "a loop": (
        "def f():\n  for i in 0, 1:\n    if i:\n      print\n    a = i\nf()",
        "def f():\n  a = 0\n  for i in 0, 1:\n    if i:\n      print\n      a\n    a = i\nf()",
    ),
    "a decorator": (
        "@lambda f: dict\ndef f():\n  pass\nf()",
        "@lambda f: dict\ndef f(a):\n  pass\nf(a=1)",
    ),
    "a module's __getattr__": (
        {"main": "print", "lib": "def __getattr__(name): return ''"},
        {"main": "print\nfrom pkg.lib import a", "lib": "def __getattr__(name): return ''\na = 1"},
    ),
}


@pytest.mark.parametrize("name", CERTAIN)
def test_a_mixture_has_a_fault_exactly_if_it_fails(tmp_path, name):
    sides = Sides(tmp_path, *CERTAIN[name])
    runs = {mixture: sides.runs(*mixture) for mixture in sides.mixtures}
    assert not all(runs.values())
    for (onto, moved), works in runs.items():
        assert works != bool(sides.reader.faults(onto, moved)), (onto, moved)
        closed = sides.reader.closed(onto, moved)
        assert runs[onto, closed] and (closed == moved if works else closed > moved)


@pytest.mark.parametrize("name", LIKELY)
def test_a_need_that_is_only_likely_is_met_on_request(tmp_path, name):
    sides = Sides(tmp_path, *LIKELY[name])
    reader, runs = sides.reader, {mixture: sides.runs(*mixture) for mixture in sides.mixtures}
    assert not all(runs[onto, reader.closed(onto, moved, likely=False)] for onto, moved in runs)
    for (onto, moved), works in runs.items():
        assert not (works and reader.faults(onto, moved))
        assert runs[onto, reader.closed(onto, moved)]


@pytest.mark.parametrize("name", MISLEADING)
def test_a_mixture_that_works_has_no_fault(tmp_path, name):
    sides = Sides(tmp_path, *MISLEADING[name])
    for mixture in sides.mixtures:
        assert not (sides.reader.faults(*mixture) and sides.runs(*mixture)), mixture


def test_a_fault_says_where_it_is_and_what_mends_it(tmp_path):
    sides = Sides(tmp_path, *CERTAIN["an annotation's import"])
    assert sides.reader.faults(B, {0}) == [
        ("pkg/main.py", 2, "name 'Optional' is not defined", {1})
    ]
    assert sides.reader.providers == {0}
    assert MixtureReader(sides.edits, sides.trees).faults(B, {0}) == sides.reader.faults(B, {0})


def test_closing_stays_within_its_bounds_and_passes_settings_through(tmp_path):
    reader = Sides(tmp_path, *CERTAIN["an annotation's import"]).reader
    assert reader.closed(B, {0, 99}) == {0, 1, 99}
    assert reader.closed(B, {0}, within={0}) == {0}


def test_both_ends_of_a_moved_statement_go_together(tmp_path):
    sides = Sides(tmp_path, "x = []\nx.append(1)\nprint\nlen", "x = []\nprint\nlen\nx.append(1)")
    assert sides.reader.closed(B, {0}) == sides.reader.closed(B, {1}) == {0, 1}
