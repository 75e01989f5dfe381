"""Turns records into findings.

These are verdicts, ledgers and claims. Start at comparison.py. A new question takes a folder here,
a name in `Quantity`, its runs in `NEEDS` and a line in `Comparison`.
"""
