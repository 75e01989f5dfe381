"""Builds environments, launches processes and writes runs."""
