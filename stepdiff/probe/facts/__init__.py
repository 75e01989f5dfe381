"""Collects the facts of a run, such as its steps, versions, configuration and collectives."""
