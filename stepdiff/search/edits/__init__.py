"""Everything in which two sides differ, as edits and settings that can be mixed."""
