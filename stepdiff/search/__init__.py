"""Finds the commit, and then the edit, that makes one side of a case worse than the other."""
