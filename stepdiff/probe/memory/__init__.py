"""Records the memory of a training process: its counters, its allocations and their holders."""
