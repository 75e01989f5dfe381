"""The one outline of a comparison, at three lengths: a summary, a comment and the report.

layout.py has the order of its parts. subject.py and case.py give it what two folders of files, or
a case, can tell.
"""
