"""Shortens a recording's file names. It was made elsewhere, so nothing here looks at the disk."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from stepdiff.megatron_facts.layout import PACKAGE_IN_PATH
from stepdiff.records.recordings.site import FileKind, Frame


class SourceFile(NamedTuple):
    path: str
    origin: FileKind


_INSTALLED = re.compile(r"^(?:.*/)?(?:site|dist)-packages/(?:[^/]+\.egg/)?", re.IGNORECASE)
_OVERLAY = re.compile(r"^(?:.*/)?overlays/[^/]*[0-9a-f]{8}[^/]*/")
_STANDARD_LIBRARY = re.compile(r"^.*/(?:lib(?:64)?/python\d[\d.]*t?(?:\.zip)?|(?-i:Lib))/", re.I)
_COMPILED_GRAPH = re.compile(r"(?:^|/)(?:torchinductor[^/]*/|[a-z0-9]{2}/c[a-z0-9]{51}\.py$)")
_NOTEBOOK_CELL = re.compile(r"(?:^|/)ipykernel_\d+/|^<ipython-input-")
_NATIVE = re.compile(r"^\?*$|\.(?:c|cc|cpp|cu|cuh|cxx|h|hpp|inc|S|tcc|dll|pyd|so[.\d]*)$")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|\.\./|~/")
_UNSTABLE_IN_NAME = re.compile(r" at 0x[0-9a-fA-F]+|(?<=torch_dynamo_resume_in_)(\w+?)_at_\d+")
_TORCH_PACKAGES = {"torch", "functorch", "torchgen", "triton"}
# Python 3.12 gives these no frame, so on every version they belong to the function around them.
_INLINED = {"<listcomp>", "<dictcomp>", "<setcomp>"}


def source_files(filenames: Iterable[str]) -> dict[str, SourceFile]:
    """Shorten all the file names of one recording.

    They go together, because a script outside any known package is named from the topmost folder
    that holds one of the recording's files.
    """
    files = {name: _recognise(name.replace("\\", "/")) for name in set(filenames)}
    loose = {name: file.path for name, file in files.items() if _ABSOLUTE.match(file.path)}
    # A script in / or /tmp says nothing about where another one's project begins.
    folders = {path.rpartition("/")[0] for path in loose.values()} - {"", "/tmp"}
    for name, path in loose.items():
        cuts = (slash.start() for slash in re.finditer("/", path))
        cut = next((at for at in cuts if path[:at] in folders), path.rfind("/"))
        files[name] = SourceFile(path[cut + 1 :], "program")
    return files


def frame_in(file: SourceFile, function: str) -> Frame:
    name = _UNSTABLE_IN_NAME.sub(lambda match: match[1] or "", function)
    return Frame(file.path, name, "builtin" if name in _INLINED else file.origin)


def matching_paths(a: Iterable[str], b: Iterable[str]) -> dict[str, str]:
    """Return renames that give a file one name on both sides. Apply them to the paths of both.

    `loop.py`, known only as a script on one side, becomes the other side's `minitrain/loop.py`.
    """
    paths_a, paths_b = set(a), set(b)
    renames = {}
    for mine, theirs in ((paths_a, paths_b), (paths_b, paths_a)):
        ending_in = defaultdict(list)
        for path in theirs - mine:
            for slash in re.finditer("/", path):
                ending_in[path[slash.end() :]].append(path)
        for path in mine - theirs:
            if len(longer := ending_in[path]) == 1 and not PACKAGE_IN_PATH.match(longer[0]):
                renames[path] = longer[0]
    return renames


def _recognise(path: str) -> SourceFile:
    if _NOTEBOOK_CELL.search(path):
        return SourceFile("<notebook>", "program")
    if path.startswith("<frozen "):
        return SourceFile(path, "standard library")
    if path.startswith("<"):
        return SourceFile(path.partition(">")[0] + ">", "builtin")  # <eval_with_key>.12 from ...
    if _NATIVE.search(path):
        return SourceFile(path.rpartition("/")[2], "builtin")
    if _COMPILED_GRAPH.search(path):
        return SourceFile("<compiled graph>", "torch")
    if prefix := _INSTALLED.match(path) or _OVERLAY.match(path):
        return _in_package(path[prefix.end() :])
    if (prefix := _STANDARD_LIBRARY.match(path)) and _is_standard(path[prefix.end() :]):
        return SourceFile(path[prefix.end() :], "standard library")
    if package := PACKAGE_IN_PATH.search(path):
        return _in_package(path[package.start(1) :])
    path = path.removeprefix("./")
    if _is_standard(path):  # the profiler has cut off the entry of sys.path
        return SourceFile(path, "standard library")
    return _in_package(path)


def _is_standard(path: str) -> bool:
    return path.partition("/")[0].removesuffix(".py") in sys.stdlib_module_names


def _in_package(path: str) -> SourceFile:
    if path.partition("/")[0] in _TORCH_PACKAGES:
        return SourceFile(path, "torch")
    return SourceFile(path, "probe" if path.startswith("stepdiff/probe/") else "program")
