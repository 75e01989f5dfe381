"""Turns records into findings."""
