"""Builds environments, launches processes and writes runs.

sources/ builds overlays, reuse/ and scheduling/ find the runs that are missing, and launching/ and
cluster/ make them. Start at planning.py and runner.py.
"""
