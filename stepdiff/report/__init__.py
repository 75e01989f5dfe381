"""Turns findings into text and figures.

outline/, sections/ and charts/ make blocks, and formats/ lays them out. Start at outline/layout.py.
"""
