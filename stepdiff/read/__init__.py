"""Turns a file into a typed record."""
