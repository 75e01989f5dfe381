"""Joins measuring and analysis, for the notebooks and the command line alike."""
