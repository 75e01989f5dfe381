"""A quarter of a short torch process goes to collecting garbage, on import and on exit."""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
