"""The first half of the search: which version of a history changes the behaviour."""
