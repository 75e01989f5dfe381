"""Lets torchrun fork its workers, which spares a toy's run the import of torch: most of its time.

Only for tests that ask for the fixture of this name. Those of launching itself do not.
"""

import atexit
import gc
import importlib
import os
import runpy
import signal
import subprocess
import sys
import traceback
from pathlib import Path

VARIABLE = "TESTS_FORK_WORKERS"
HANDLER = "torch.distributed.elastic.multiprocessing.subprocess_handler.subprocess_handler"


class Worker(subprocess.Popen):
    def __init__(self, args, env, **options):
        self.env = env
        super().__init__(args, env=env, **options)

    def _execute_child(self, args, *rest):
        if VARIABLE not in self.env:
            return super()._execute_child(args, *rest)
        self.pid = os.fork() or _run_module(args[args.index("-m") + 1 :], self.env)
        self._child_created = True


def _run_module(words, env):
    """As `python -m` would, in a session of its own."""
    os.setsid()
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)  # torchrun's handlers
    os.environ.update(env)
    sys.path[:0] = [str(Path.cwd()), *env["PYTHONPATH"].split(os.pathsep)]
    sys.argv = list(words)
    atexit._clear()
    gc.enable()
    status = 0
    try:
        runpy.run_module(words[0], run_name="__main__", alter_sys=True)
    except BaseException:
        traceback.print_exc()
        status = 1
    atexit._run_exitfuncs()
    sys.stdout.flush()
    os._exit(status)


def install():
    """In the runner's fork server, once that has imported torchrun."""
    if HANDLER in sys.modules and sys.modules[HANDLER].Popen is not Worker:
        importlib.import_module("torch._dynamo")  # which optimizers and the profiler import
        gc.collect()  # or each worker's first collection would go through all of torch
        sys.modules[HANDLER].Popen = Worker
