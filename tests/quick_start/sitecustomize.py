"""Run by every process that the tests launch, to shorten it."""

import atexit
import gc
import os
import sys

# A quarter of a short torch process goes to collecting garbage, on import and on exit.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

if sys.orig_argv[-1] == "torch.distributed.run":  # the runner's fork server
    import forked_workers

    os.register_at_fork(before=forked_workers.install)
