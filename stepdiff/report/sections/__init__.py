"""The parts of a case's report. Each takes the findings, and yields blocks if it has anything."""
