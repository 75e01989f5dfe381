"""One search for what makes two versions differ: first over commits, and then over edits."""
