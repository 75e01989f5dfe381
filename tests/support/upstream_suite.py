"""Runs Megatron-LM's own tests of FSDP v2 on 0.21.0, with and without the latency case's patches.

    python tests/support/upstream_suite.py

It needs Megatron-LM's history, and exits with 1 if the patches change any outcome. Each test gets
four fresh gloo ranks, as these tests never destroy their process groups.
"""

import contextlib
import functools
import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from types import ModuleType

import pytest
from ranks import ROOT, forked, without_a_gpu
from releases import patched

from stepdiff.case import find_project
from stepdiff.measure.sources.git_and_uv import git
from stepdiff.measure.sources.repository import Repository
from stepdiff.megatron_facts.layout import MEGATRON

COMMIT = "d98e8a64ddf34856e74b24714e3bedb2f5a39553"  # 0.21.0 has no tag, and its sdist no tests
SUITE = "tests/unit_tests/distributed/mfsdp_v2"
# The other six need a GPU or Transformer Engine throughout.
FILES = ("annotation", "checkpoint", "context", "dbuffer", "fully_shard", "mcore_adapter")
RANKS, LIMIT_S = 4, 60
QUIETLY = ["-pno:terminal", "-pno:cacheprovider", "-pno:faulthandler", "--import-mode=importlib"]


class Outcomes(dict):
    """A plugin for pytest: by test, its outcome or its error."""

    def __init__(self, shared=None):
        self.shared, self.collected = shared, []

    __hash__ = object.__hash__

    @pytest.fixture
    def tmp_path_dist_ckpt(self):
        return Path(self.shared)

    def pytest_itemcollected(self, item):
        self.collected.append(item.nodeid)

    def pytest_collectreport(self, report):
        if not report.passed:
            self[report.nodeid] = f"not collected: {str(report.longrepr).splitlines()[-1]}"

    def pytest_runtest_makereport(self, item, call):
        if call.excinfo and call.excinfo.errisinstance(pytest.skip.Exception):
            self[item.nodeid] = "skipped"
        elif call.excinfo:
            self[item.nodeid] = f"failed: {call.excinfo.exconly().splitlines()[0][:120]}"
        else:
            self.setdefault(item.nodeid, "passed")


def restore_the_old_names():
    """And signatures: those that the tests use, and that had changed by 0.21.0."""
    import megatron.core.distributed.fsdp.src.megatron_fsdp.experimental as v2

    modes = v2.GradientFinalizationMode
    v2.microbatch = lambda context, is_last: context.finalize_gradients(
        modes.REDUCE_OUTER_AND_WAIT if is_last else modes.SKIP_OUTER
    )
    scope, build = v2.fully_shard_context, v2.DBuffer.__init__

    @contextlib.contextmanager
    def with_a_new_context(device=None, **options):
        with scope(context := v2.FsdpContext(**options)):
            yield context

    def from_shapes_too(buffer, *args, **options):
        if "tensor_shapes" in options:
            vars(buffer).update(vars(v2.DBuffer.empty(**options)))
        else:
            build(buffer, *args, **options)

    v2.fully_shard_context, v2.DBuffer.__init__ = with_a_new_context, from_shapes_too
    v2.placement.Flat = v2.dbuffer.Flat = v2.placement.RowAtomic
    v2.DBuffer.get_local_tensor = v2.DBuffer.get_tensor_view
    # Upstream's module of this name imports most of its other tests.
    folders = ModuleType("tests.unit_tests.dist_checkpointing")
    sys.modules[folders.__name__] = folders
    folders.TempNamedDir = lambda path, sync: contextlib.nullcontext(path)


def on_one_rank(test, folder):
    gc.enable()
    os.environ["LOCAL_RANK"] = "0"
    pytest.main([test, *QUIETLY], [seen := Outcomes(folder)])
    return seen[test]


def outcome(test):
    """The worst over the ranks."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = forked(functools.partial(on_one_rank, test, folder), RANKS, folder)
        deadline = time.monotonic() + LIMIT_S
        for process in ranks:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
        seen = [json.loads(file.read_text()) for file in Path(folder).glob("*.json")]
    return min(seen + ["crashed or hung"] * (RANKS - len(seen)))


def run_the_suite(result):
    gc.disable()
    without_a_gpu(RANKS, "real", ".")
    restore_the_old_names()
    files = [f"{SUITE}/test_{name}.py" for name in FILES]
    pytest.main([*files, "--collect-only", *QUIETLY], [seen := Outcomes()])
    gc.freeze()
    Path(result).write_text(json.dumps(seen | {test: outcome(test) for test in seen.collected}))


def outcomes_with(patches, folder):
    repository = Repository(MEGATRON, find_project(ROOT).cache)
    wanted = repository.commit_of(COMMIT), SUITE, "tests/unit_tests/test_utilities.py"
    patched("0.21.0", patches, folder)
    git(repository.folder, "archive", "-o", folder / "tests.tar", *wanted)
    shutil.unpack_archive(folder / "tests.tar", folder, filter="data")
    environment = os.environ | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}
    environment["PYTHONWARNINGS"] = "ignore"
    subprocess.run([sys.executable, __file__, "found"], cwd=folder, env=environment, check=True)
    return json.loads((folder / "found").read_text())


def main():
    with tempfile.TemporaryDirectory() as scratch:
        before = outcomes_with([], Path(scratch, "release"))
        patches = sorted((ROOT / "cases/latency/patches").glob("*.patch"))
        after = outcomes_with(patches, Path(scratch, "patched"))
    for name, found in (("0.21.0", before), ("Patched", after)):
        print(f"{name}:")
        for (file, said), tests in sorted(Counter(map(by_file, found.items())).items()):
            print(f"  {tests:3} {file} {said}")
    changed = [test for test in before if kind(before[test]) != kind(after.get(test, ""))]
    for test in changed:
        print(f"Changed: {test}: {before[test]} -> {after.get(test)}")
    sys.exit(bool(changed))


def by_file(item):
    test, said = item
    return Path(test.partition("::")[0]).name, said


def kind(said):
    return said.partition(":")[0]


if __name__ == "__main__":
    run_the_suite(sys.argv[1]) if sys.argv[1:] else main()
