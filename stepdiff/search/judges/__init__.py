"""Judges tell how much of the gap between two ends a trial still shows."""
