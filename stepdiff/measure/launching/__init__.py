"""Starts one training process, ends it, and turns what it left into a run."""
