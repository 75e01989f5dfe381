"""Turns findings into text and figures."""
