"""Reads which names the two sides define and use, and resolves them in any mixture."""
