"""Runs inside the training process, on the standard library and torch alone."""
