"""Runs inside the training process, on the standard library and torch alone.

It sets up the world, guards the script's outputs, and records. Start at __main__.py.
"""
