"""Hooks into Python and torch, on which the probe's other parts are built."""
