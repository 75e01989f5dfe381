"""The typed records that measuring and analysis share.

All that is stored or shown passes secrets/, and old data passes upgrade.py. Start at run.py.
"""
