"""Finds what is wrong with the machine or the case before anything is launched."""
