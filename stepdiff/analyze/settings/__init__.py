"""Compares the arguments and versions of two sides, and matches them to known faults."""
