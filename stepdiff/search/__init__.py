"""One search for what makes two versions differ: first over commits, and then over edits.

It bisects commits/, splits the source into edits/, and narrows the suspects/ with judges/. history/
goes on to every jump, and upgrade/ reads why a flag is refused. Start at causes.py and proof.py.
"""
