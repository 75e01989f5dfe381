"""Profiles a training process, and keeps other processes from disturbing its timed steps."""
