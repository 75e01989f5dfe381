"""One side of a comparison: its runs, the steps that count, and what they leave in doubt."""
