"""The second half of the search: which edits to suspect, and which to try next."""
