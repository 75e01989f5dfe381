"""Each module is one command, with `add_arguments` and `run`.

A command imports its workflow inside `run`, so that `--help` is quick and needs no extra.
"""
