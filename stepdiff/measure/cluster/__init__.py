"""Spreads a run over several machines."""
