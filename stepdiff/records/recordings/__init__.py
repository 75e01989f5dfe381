"""The records of what a training leaves behind, such as its log, traces and snapshots."""
