"""Makes a script that asks for a GPU of its own run on the CPU, or on one shared GPU."""
