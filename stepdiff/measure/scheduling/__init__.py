"""Decides which runs are still to be made, in what order, and how long they will take."""
